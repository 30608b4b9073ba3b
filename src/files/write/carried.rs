//! The columns that come before the features: a key's fields, or all of a label's.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampNanosecondType;
use arrow_array::{Array, ArrayRef, StringViewArray, new_null_array};
use arrow_schema::{DataType, Field, TimeUnit};
use arrow_select::filter::filter;
use bumpalo::Bump;
use serde_json::Value as Json;

use super::json::{Raw, each_cell, of_array};
use super::kind::{Kind, typed};
use crate::decode::columns::Leaf;
use crate::files::read::Batch;
use crate::files::read::parquet::ColumnBatch;

const MOST_COLUMNS: usize = 4096;
const CHANGED: &str = "the labels changed while they were read";

#[derive(Clone, Debug, PartialEq)]
enum Type {
    /// By a Parquet file.
    Given(DataType),
    Seen(Kind),
}

/// Names and types.
#[derive(Debug, Default)]
pub struct Carried {
    columns: Vec<(String, Type)>,
    indexes: hashbrown::HashMap<String, usize>,
}

pub enum Column {
    Array(ArrayRef),
    Values(Kind, Vec<Json>),
}

/// The first rows of a column, in a type that says all that its file did.
fn plain(batch: &ColumnBatch, index: usize, rows: usize) -> ArrayRef {
    let (name, array) = (batch.columns.schema_ref().field(index).name(), batch.columns.column(index).slice(0, rows));
    match (Leaf::of(name, &array, &batch.marks), array.data_type()) {
        (Some(leaf @ Leaf::Uuid(_)), _) => {
            let arena = Bump::new();
            let text = |row| str::from_utf8(leaf.value(row, &arena).text(&arena).filter(|_| array.is_valid(row))?).ok();
            Arc::new((0..rows).map(text).collect::<StringViewArray>())
        }
        (Some(Leaf::Long(_)), DataType::Timestamp(TimeUnit::Nanosecond, None)) => {
            Arc::new(array.as_primitive::<TimestampNanosecondType>().clone().with_timezone("UTC"))
        }
        _ => Arc::clone(&array),
    }
}

impl Carried {
    pub fn texts(names: &[String]) -> Self {
        let columns = names.iter().map(|name| (name.clone(), Type::Seen(Kind::Text))).collect();
        Self { columns, indexes: names.iter().cloned().zip(0..).collect() }
    }

    /// A batch's columns. Also returns why some rows cannot be carried, by their index.
    pub fn of(batch: &Batch) -> anyhow::Result<(Self, HashMap<usize, String>)> {
        let mut carried = Self::default();
        let mut declare = |name: &String, known| {
            ensure!(!carried.indexes.contains_key(name), "two columns are called `{name}`: rename or remove one");
            carried.see(name, known)
        };
        match batch {
            Batch::Columns(batch) => {
                for (index, field) in batch.columns.schema_ref().fields().iter().enumerate() {
                    declare(field.name(), Type::Given(plain(batch, index, 0).data_type().clone()))?;
                }
            }
            Batch::Table(_, table) => {
                table.names.iter().try_for_each(|name| declare(name, Type::Seen(Kind::Unknown)))?
            }
            Batch::Json(_) | Batch::Avro(_) => {}
        }
        let unfit = each_cell(batch, |_, name, raw| {
            let kind = match raw {
                Raw::Text(text, decimal) => typed(text, decimal).as_ref().map_or(Kind::Text, Kind::of),
                Raw::Json(value) => Kind::of(&value),
            };
            carried.see(name, Type::Seen(kind))
        })?;
        Ok((carried, unfit))
    }

    fn see(&mut self, name: &str, seen: Type) -> anyhow::Result<()> {
        let columns = &mut self.columns;
        match (self.indexes.get(name).map(|index| &mut columns[*index].1), seen) {
            (Some(Type::Seen(known)), Type::Seen(kind)) => *known = std::mem::take(known).or(kind),
            (Some(known), seen) => {
                ensure!(*known == seen, "the files of labels differ in the type of `{name}`: write them all alike");
            }
            (None, seen) => {
                ensure!(columns.len() < MOST_COLUMNS, "the labels have over {MOST_COLUMNS} columns");
                self.indexes.insert(name.to_owned(), columns.len());
                columns.push((name.to_owned(), seen));
            }
        }
        Ok(())
    }

    /// Widens it to hold a later batch too.
    pub fn include(&mut self, later: Self) -> anyhow::Result<()> {
        later.columns.into_iter().try_for_each(|(name, seen)| self.see(&name, seen))
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = Field> {
        self.columns.iter().map(|(name, known)| match known {
            Type::Given(data_type) => Field::new(name, data_type.clone(), true),
            Type::Seen(kind) => Field::new(name, kind.data_type(), true),
        })
    }

    pub fn columns_of_texts(&self, rows: impl Iterator<Item = Vec<Vec<u8>>>) -> Vec<Column> {
        let mut columns = vec![Vec::new(); self.columns.len()];
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, text)| column.push(String::from_utf8_lossy(&text).into()));
        }
        columns.into_iter().map(|values| Column::Values(Kind::Text, values)).collect()
    }

    /// Of the rows that are `chosen`. With `keep_text`, a table's cells stay as they are written.
    pub fn columns_of(&self, batch: &Batch, chosen: &[bool], keep_text: bool) -> anyhow::Result<Vec<Column>> {
        let mut count = 0;
        let places: Vec<_> = chosen
            .iter()
            .map(|is_chosen| {
                count += usize::from(*is_chosen);
                is_chosen.then(|| count - 1)
            })
            .collect();
        let blank = |(_, known): &(_, Type)| vec![Json::Null; if matches!(known, Type::Seen(_)) { count } else { 0 }];
        let mut values: Vec<_> = self.columns.iter().map(blank).collect();
        each_cell(batch, |row, name, raw| {
            let Some(place) = *places.get(row).context(CHANGED)? else { return Ok(()) };
            let column = *self.indexes.get(name).context(CHANGED)?;
            *values[column].get_mut(place).context(CHANGED)? = match raw {
                Raw::Text("", _) => Json::Null,
                Raw::Text(text, _) if keep_text || self.columns[column].1 == Type::Seen(Kind::Text) => text.into(),
                Raw::Text(text, decimal) => typed(text, decimal).context(CHANGED)?,
                Raw::Json(value) => value,
            };
            Ok(())
        })?;
        let column = |((name, known), values): (&(String, Type), _)| match (known, batch) {
            (Type::Seen(kind), _) => Ok(Column::Values(kind.clone(), values)),
            (Type::Given(_), Batch::Columns(batch)) if let Ok(index) = batch.columns.schema_ref().index_of(name) => {
                ensure!(batch.columns.num_rows() == chosen.len(), CHANGED);
                Ok(Column::Array(filter(&plain(batch, index, chosen.len()), &chosen.to_vec().into())?))
            }
            (Type::Given(data_type), _) => Ok(Column::Array(new_null_array(data_type, count))),
        };
        self.columns.iter().zip(values).map(column).collect()
    }
}

impl Column {
    pub(super) fn json(&self, row: usize) -> Cow<'_, Json> {
        match self {
            Self::Array(array) => Cow::Owned(of_array(array, row)),
            Self::Values(_, values) => Cow::Borrowed(&values[row]),
        }
    }

    pub(super) fn array(&self) -> ArrayRef {
        match self {
            Self::Array(array) => Arc::clone(array),
            Self::Values(kind, values) => kind.array(&values.iter().collect::<Vec<_>>()),
        }
    }
}
