//! Prefixed ids: a UUID in lowercase base 32, so that text order is time order.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use data_encoding::{BASE32HEX_NOPAD, Encoding};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use uuid::Uuid;

static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut lowercase = BASE32HEX_NOPAD.specification();
    lowercase.symbols.make_ascii_lowercase();
    lowercase
        .encoding()
        .expect("lowercase symbols are as distinct as uppercase ones")
});

fn parse(prefix: &str, text: &str) -> Option<Uuid> {
    let bytes = BASE32.decode(text.strip_prefix(prefix)?.as_bytes()).ok()?;
    Uuid::from_slice(&bytes).ok()
}

/// Reads an id with any prefix.
pub fn parse_any_id(text: &str) -> Option<Uuid> {
    parse("", text.split_once('_')?.1)
}

macro_rules! id {
    ($name:ident, $prefix:literal) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Uuid);

        impl From<Uuid> for $name {
            fn from(uuid: Uuid) -> Self {
                Self(uuid)
            }
        }

        impl From<$name> for Uuid {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, BASE32.encode_display(self.0.as_bytes()))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                parse($prefix, text).map(Self).ok_or(concat!(
                    "expected an id of the form ",
                    $prefix,
                    "…"
                ))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Cow::<str>::deserialize(deserializer)?
                    .parse()
                    .map_err(de::Error::custom)
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new()
                    .schema_type(Type::String)
                    .description(Some("An opaque id."))
                    .examples([concat!($prefix, "06fs1r5pd9r3b2c4qk7m0e8v1g")])
                    .into()
            }
        }

        impl utoipa::ToSchema for $name {}
    };
}

id!(TenantId, "ten_");
id!(TokenId, "tok_");
id!(TaskId, "task_");
id!(AttemptId, "att_");
id!(RunId, "run_");
id!(ApprovalId, "apr_");
id!(DeliveryId, "dlv_");
id!(SubscriptionDeliveryId, "dsp_");
id!(EventId, "evt_");
id!(InstanceId, "ins_");
id!(MessageId, "msg_");

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

            #[test]
            fn text_round_trips_and_keeps_the_order(a: u128, b: u128) {
                let x = TaskId(Uuid::from_u128(a));
    let y = TaskId(Uuid::from_u128(b));
                prop_assert_eq!(x.to_string().parse(), Ok(x));
                prop_assert_eq!(x.to_string().cmp(&y.to_string()), a.cmp(&b));
                prop_assert!(x.to_string().parse::<AttemptId>().is_err());
            }
        }
}
