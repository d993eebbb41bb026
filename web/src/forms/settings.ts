import { Conflict } from "../api/client";
import { sameJson } from "../lib/json";
import { toast } from "../ui/Toasts";
import type { Field } from "./fields";
import { openForm } from "./Form";

interface Settings<T> {
  title: string;
  about?: string;
  fields: Field<T>[];
  load: () => Promise<T>;
  save: (values: T) => Promise<unknown>;
}

/** Edits something that has no version. It is read again just before the save, to notice another person's change. */
export async function editSettings<T extends object>({ load, save, ...form }: Settings<T>) {
  let seen = await load();
  openForm<T, unknown>({
    ...form,
    initial: seen,
    submit: "Save",
    async onSubmit(values) {
      if (!sameJson(await load(), seen)) throw new Conflict();
      return save(values);
    },
    reread: async () => (seen = await load()),
    onDone: () => toast("Saved."),
  });
}
