//! Any batch's cells as JSON values.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, TimeUnit};
use bumpalo::Bump;
use regex_lite::{Captures, Regex};
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use super::kind::typed;
use crate::decode::columns::{Leaf, Marks};
use crate::files::read::lines::not_json;
use crate::files::read::{Batch, Decimal, NOT_UTF8};
use crate::value::Value;

type Object = Map<String, Json>;

pub enum Raw<'t> {
    /// A table's cell, which has no type.
    Text(&'t str, Decimal),
    Json(Json),
}

/// Visits each cell with the index of its row and the name of its column. Rows count as reading the batch counts them.
/// Returns why some could not be read, by their index.
pub fn each_cell(
    batch: &Batch,
    mut visit: impl FnMut(usize, &str, Raw<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<HashMap<usize, String>> {
    let mut unfit = HashMap::new();
    let mut visit_object = |(index, object): (usize, Result<Object, String>)| {
        let cells = object.map_err(|cause| unfit.insert(index, cause)).into_iter().flatten();
        { cells }.try_for_each(|(name, value)| visit(index, &name, Raw::Json(value)))
    };
    match batch {
        Batch::Json(lines) => {
            let objects = lines.numbered().map(|(_, line)| parse(line).map_err(|error| not_json(&error)));
            objects.enumerate().try_for_each(visit_object)?;
        }
        Batch::Avro(blocks) => {
            let mut indexes = 0..;
            blocks.each_tree(|tree| {
                let object = match tree {
                    Ok(Json::Object(object)) => Ok(object),
                    Ok(_) => Err("it is no record".to_owned()),
                    Err(error) => Err(error.to_string()),
                };
                visit_object((indexes.next().unwrap_or_default(), object))
            })?;
        }
        Batch::Table(lines, table) => {
            let (mut rows, mut index) = (table.cells(lines), 0);
            while let Some((_, shape)) = rows.advance() {
                for (column, name) in table.names.iter().enumerate().filter(|_| shape.is_ok()) {
                    match str::from_utf8(&rows.cell(column)) {
                        Ok(text) => visit(index, name, Raw::Text(text, table.decimal))?,
                        Err(_) => drop(unfit.insert(index, NOT_UTF8.to_owned())),
                    }
                }
                index += 1;
            }
        }
        Batch::Columns(_) => {}
    }
    Ok(unfit)
}

fn parse(line: &[u8]) -> serde_json::Result<Object> {
    let mut object = match serde_json::from_slice(line) {
        Ok(object) => Json::Object(object),
        Err(error) => return with_finite_numbers(line).map_or(Err(error), |line| parse(line.as_bytes())),
    };
    mend_numbers(&mut object, line)?;
    Ok(if let Json::Object(object) = object { object } else { Object::new() })
}

/// With null for the `NaN` and `Infinity` that Python writes. `None` if it has neither.
fn with_finite_numbers(line: &[u8]) -> Option<String> {
    static WORDS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"("(?:\\.|[^"\\])*")|NaN|-?Infinity"#).ok());
    let line = str::from_utf8(line).ok()?;
    let mended = WORDS
        .as_ref()?
        .replace_all(line, |word: &Captures| word.get(1).map_or("null", |text| text.as_str()).to_owned());
    (mended != line).then(|| mended.into_owned())
}

/// The library's parser rounds a long whole number.
fn mend_numbers(value: &mut Json, text: &[u8]) -> serde_json::Result<()> {
    fn has_float(value: &Json) -> bool {
        match value {
            Json::Array(items) => items.iter().any(has_float),
            Json::Object(object) => object.values().any(has_float),
            other => other.is_f64(),
        }
    }
    let mend = |value: &mut Json, raw: &RawValue| mend_numbers(value, raw.get().as_bytes());
    match value {
        _ if !has_float(value) => Ok(()),
        Json::Array(items) => {
            items.iter_mut().zip(serde_json::from_slice::<Vec<_>>(text)?).try_for_each(|(item, raw)| mend(item, raw))
        }
        Json::Object(object) => (serde_json::from_slice::<HashMap<String, _>>(text)?.into_iter())
            .try_for_each(|(name, raw)| object.get_mut(&name).map_or(Ok(()), |inner| mend(inner, raw))),
        number => {
            let text = String::from_utf8_lossy(text);
            *number = typed(&text, Decimal::Point).unwrap_or_else(|| text.into());
            Ok(())
        }
    }
}

pub fn of_array(array: &dyn Array, row: usize) -> Json {
    let within = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    if array.is_null(row) {
        Json::Null
    } else if let Some(record) = array.as_struct_opt() {
        let fields = record.fields().iter().zip(record.columns());
        fields.map(|(field, column)| (field.name().clone(), of_array(column, row))).collect()
    } else if let Some(map) = array.as_map_opt() {
        let name = |key: Json| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
        let entry = |entry| (name(of_array(map.keys(), entry)), of_array(map.values(), entry));
        within(map.value_offsets()).map(entry).collect()
    } else if let Some(list) = array.as_list_opt::<i32>() {
        within(list.value_offsets()).map(|item| of_array(list.values(), item)).collect()
    } else {
        Leaf::of("", array, &Marks::default()).map_or(Json::Null, |leaf| of_leaf(leaf, array.data_type(), row))
    }
}

fn of_leaf(leaf: Leaf<'_>, data_type: &DataType, row: usize) -> Json {
    match (leaf.value(row, &Bump::new()), data_type) {
        (Value::Int(count), DataType::Timestamp(unit, _)) => {
            let time = match unit {
                TimeUnit::Second => jiff::Timestamp::from_second(count),
                TimeUnit::Millisecond => jiff::Timestamp::from_millisecond(count),
                TimeUnit::Microsecond => jiff::Timestamp::from_microsecond(count),
                TimeUnit::Nanosecond => jiff::Timestamp::from_nanosecond(count.into()),
            };
            time.map_or(count.into(), |time| time.to_string().into())
        }
        (Value::None, DataType::Utf8View) => "".into(),
        (Value::None, _) => Json::Null,
        (Value::Bool(truth), _) => truth.into(),
        (Value::Int(number), _) => number.into(),
        (Value::Float(number), _) => number.into(),
        (Value::Text(text), _) => String::from_utf8_lossy(text).into(),
    }
}
