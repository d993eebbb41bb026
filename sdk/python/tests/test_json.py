import dataclasses
import datetime
import enum
import json
import random
import uuid
from decimal import Decimal

from fencepost._json import Encoded, dumps, loads


def random_value(chance, depth):
    match chance.randrange(6 if depth else 4):
        case 0:
            return chance.getrandbits(chance.randrange(1, 200)) * chance.choice([1, -1])
        case 1:
            return chance.random() * 10 ** chance.randrange(-30, 30)
        case 2:
            return "".join(chance.choices(['"', "\\", "1" * 17, "\0", "\ud800 ", "🌲", "\u2028"], k=5))
        case 3:
            return chance.choice([None, True, False])
        case 4:
            return [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return {f"key {place}": random_value(chance, depth - 1) for place in range(chance.randrange(4))}


def test_any_value_comes_back_whole_even_inside_another():
    chance = random.Random(1)
    for _ in range(2_000):
        value = random_value(chance, 3)
        text = dumps({"inner": Encoded(dumps(value))})
        assert loads(text) == json.loads(text) == {"inner": value}


def test_the_usual_types_of_python_become_json():
    @dataclasses.dataclass
    class Row:
        values: list

    colour = enum.Enum("Colour", {"RED": "red"})
    row = Row([Decimal("0.10000000000000000001"), datetime.date(2026, 1, 2), colour.RED, uuid.UUID(int=0)])
    assert (
        dumps(row) == b'{"values":[0.10000000000000000001,"2026-01-02","red","00000000-0000-0000-0000-000000000000"]}'
    )
