//! From a writer schema and the wanted paths to the steps that read a record.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::schema::{Name, NamesRef, RecordField, RecordSchema};

use super::{Leaf, MapSteps, Plan, Step, Steps, Writer};
use crate::decode::{DEEPEST, Offers, Want};

/// Unions of recursive records multiply the ways down a long path.
const MOST_WORK: usize = 1_000_000;

type Keys<'w> = [(&'w str, &'w Want)];

impl Plan {
    pub fn compile(writer: &Writer, want: &Want, offers: &mut Offers) -> Result<Self, String> {
        let resolved = writer.resolved()?;
        let definitions = resolved.get_names();
        let mut compiler =
            Compiler { definitions, indexes: HashMap::new(), named: Vec::new(), offers, work: 0, depth: 0 };
        let root = compiler.steps(writer.root(), want)?;
        Ok(Self { root, named: compiler.named.into_iter().map(Option::unwrap_or_default).collect() })
    }
}

struct Compiler<'s> {
    definitions: &'s NamesRef<'s>,
    indexes: HashMap<&'s Name, usize>,
    /// `None` while the record is being compiled.
    named: Vec<Option<Steps>>,
    offers: &'s mut Offers,
    work: usize,
    depth: u32,
}

impl<'s> Compiler<'s> {
    fn steps(&mut self, schema: &'s Schema, want: &Want) -> Result<Steps, String> {
        let mut steps = Vec::new();
        self.append(schema, want, &mut steps)?;
        Ok(steps.into())
    }

    fn append(&mut self, schema: &'s Schema, want: &Want, steps: &mut Vec<Step>) -> Result<(), String> {
        self.work += 1;
        self.depth += 1;
        if self.work > MOST_WORK || self.depth > DEEPEST {
            return Err("the schema is too large or too deeply nested".into());
        }
        match schema {
            Schema::Null => {}
            Schema::Ref { name } => {
                let definition = self.definitions.get(name).ok_or_else(|| format!("the type {name} is not defined"))?;
                self.append(definition, want, steps)?;
            }
            Schema::Record(record) if want.keys.is_empty() => steps.extend(self.skip_record(record)?),
            Schema::Record(record) => {
                let [plain, mut dotted] = want.passes();
                dotted.retain(|(key, _)| record.fields.iter().any(|field| answers_to(field, key)));
                steps.extend(in_passes([&plain, &dotted], |keys| self.record(record, keys))?);
            }
            Schema::Map(map) => {
                let [plain, dotted] = want.passes();
                steps.extend(in_passes([&plain, &dotted], |keys| Ok(vec![self.map(&map.types, keys)?]))?);
            }
            Schema::Union(union) => {
                let variants = union.variants().iter().map(|variant| self.steps(variant, want));
                steps.push(Step::Union(variants.collect::<Result<_, _>>()?));
            }
            Schema::Array(array) => steps.push(Step::Array(match &want.each {
                Some(each) => {
                    self.offers.list(each);
                    [Step::Element(Box::new((Arc::clone(each), self.steps(&array.items, &each.element)?)))].into()
                }
                None => self.steps(&array.items, &Want::default())?,
            })),
            scalar => self.scalar(Leaf::of(scalar), want, steps),
        }
        self.depth -= 1;
        Ok(())
    }

    fn record(&mut self, record: &'s RecordSchema, keys: &Keys<'_>) -> Result<Vec<Step>, String> {
        let mut steps = Vec::new();
        for field in &record.fields {
            let mut named = keys.iter().filter(|(key, _)| answers_to(field, key));
            let first = named.next();
            for (key, want) in named {
                steps.push(Step::Peek(self.under(key, &field.schema, want)?.into()));
            }
            steps.extend(match first {
                Some((key, want)) => self.under(key, &field.schema, want)?,
                None => self.steps(&field.schema, &Want::default())?.into(),
            });
        }
        Ok(steps)
    }

    fn map(&mut self, values: &'s Schema, keys: &Keys<'_>) -> Result<Step, String> {
        let wanted = keys.iter().map(|(key, want)| Ok((key.as_bytes().into(), self.under(key, values, want)?.into())));
        let wanted = wanted.collect::<Result<_, String>>()?;
        Ok(Step::Map(Box::new(MapSteps { wanted, others: self.steps(values, &Want::default())? })))
    }

    /// A key with dots replaces what its parts led to.
    fn under(&mut self, key: &str, schema: &'s Schema, want: &Want) -> Result<Vec<Step>, String> {
        let mut steps = Vec::from_iter(key.contains('.').then(|| Step::Clear(want.clone().into())));
        self.append(schema, want, &mut steps)?;
        Ok(steps)
    }

    fn scalar(&mut self, leaf: Leaf, want: &Want, steps: &mut Vec<Step>) {
        self.offers.scalar(want);
        if want.goes_on() && leaf.has_content() {
            self.offers.anything(want);
            steps.push(Step::LookInto { want: want.clone().into(), is_text: matches!(leaf, Leaf::String) });
        }
        steps.extend(match (want.slot, leaf) {
            (None, leaf) => leaf.skip(),
            (Some(slot), Leaf::String) => Some(Step::String(slot)),
            (Some(slot), Leaf::Long) => Some(Step::Long(slot)),
            (Some(slot), other) => Some(Step::Read(slot, Box::new(other))),
        });
    }

    /// No step for a record that takes no bytes, so that every step makes progress.
    fn skip_record(&mut self, record: &'s RecordSchema) -> Result<Option<Step>, String> {
        let fresh = self.named.len();
        let index = *self.indexes.entry(&record.name).or_insert(fresh);
        if index == fresh {
            self.named.push(None);
            self.named[index] = Some(self.record(record, &[])?.into());
        }
        Ok(self.named[index].as_ref().is_none_or(|steps| !steps.is_empty()).then_some(Step::SkipNamed(index)))
    }
}

/// A second pass over the same bytes is only for keys with dots.
fn in_passes(
    [plain, dotted]: [&Keys<'_>; 2],
    mut pass: impl FnMut(&Keys<'_>) -> Result<Vec<Step>, String>,
) -> Result<Vec<Step>, String> {
    let first = pass(plain)?;
    if dotted.is_empty() {
        Ok(first)
    } else {
        Ok([Step::Peek(first.into())].into_iter().chain(pass(dotted)?).collect())
    }
}

/// A field answers to its aliases too, so that a renamed field keeps its path.
fn answers_to(field: &RecordField, name: &str) -> bool {
    field.name == name || field.aliases.iter().any(|alias| alias == name)
}
