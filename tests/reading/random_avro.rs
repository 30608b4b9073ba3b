//! Random Avro schemas and records, and what apache-avro reads in them.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{InnerDecimalSchema, NamesRef, ResolvedSchema, UuidSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema, Uuid};
use fastrand::Rng;
use jiff::{Timestamp, tz::Offset};
use serde_json::{Value as Json, json};

use crate::trees::{any_integer, any_text, number, opaque, pick};

const LOGICAL: [(&str, &str); 12] = [
    ("int", "date"),
    ("int", "time-millis"),
    ("long", "time-micros"),
    ("long", "timestamp-millis"),
    ("long", "timestamp-micros"),
    ("long", "timestamp-nanos"),
    ("long", "local-timestamp-millis"),
    ("long", "local-timestamp-micros"),
    ("long", "local-timestamp-nanos"),
    ("string", "uuid"),
    ("bytes", "big-decimal"),
    ("string", "unheard-of"),
];

pub fn any_schema(random: &mut Rng) -> String {
    let mut maker = SchemaMaker { random, names: 0, closed: Vec::new(), open: Vec::new() };
    if maker.random.u8(..10) == 0 { maker.any(3) } else { maker.record(3) }.to_string()
}

struct SchemaMaker<'r> {
    random: &'r mut Rng,
    names: usize,
    closed: Vec<String>,
    /// The records being defined, which only a union with null may refer to.
    open: Vec<String>,
}

impl SchemaMaker<'_> {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("{}.T{}", pick(self.random, &["shop", "shop.inner"]), self.names)
    }

    fn record(&mut self, depth: u32) -> Json {
        let name = self.name();
        self.open.push(name.clone());
        let fields: Vec<_> = (0..self.random.usize(..7))
            .map(|n| json!({ "name": format!("f{n}"), "aliases": [format!("was{n}")], "type": self.any(depth) }))
            .collect();
        self.closed.extend(self.open.pop());
        json!({ "type": "record", "name": name, "fields": fields })
    }

    fn any(&mut self, depth: u32) -> Json {
        match self.random.u8(..if depth == 0 { 8 } else { 16 }) {
            0 if !self.closed.is_empty() => pick(self.random, &self.closed).into(),
            1 if !self.open.is_empty() => json!(["null", pick(self.random, &self.open)]),
            8 | 9 => self.record(depth - 1),
            10 | 11 => json!({ "type": "array", "items": self.any(depth - 1) }),
            12 | 13 => json!({ "type": "map", "values": self.any(depth - 1) }),
            14 => json!(["null", self.scalar(&["string", "long"])]),
            15 => json!(["null", "long", self.record(depth - 1), "string", { "type": "map", "values": self.any(0) }]),
            _ => self.scalar(&["null", "boolean", "int", "long", "float", "double", "bytes", "string"]),
        }
    }

    fn scalar(&mut self, plain: &[&str]) -> Json {
        let (name, scale) = (self.name(), self.random.u8(..10));
        let fixed = |size, logical| json!({ "type": "fixed", "name": name, "size": size, "logicalType": logical });
        match self.random.u8(..20) {
            0 => json!({ "type": "enum", "name": name, "symbols": ["RED", "green", "b"] }),
            1 => json!({ "type": "fixed", "name": name, "size": self.random.u8(..5) }),
            2 => pick(self.random, &[fixed(12, "duration"), fixed(16, "uuid")]),
            3 => json!({ "type": "bytes", "logicalType": "decimal", "precision": 38, "scale": scale }),
            4 => {
                json!({ "type": "fixed", "name": name, "size": 8, "logicalType": "decimal", "precision": 18, "scale": scale })
            }
            5..10 => {
                let (base, logical) = pick(self.random, &LOGICAL);
                json!({ "type": base, "logicalType": logical })
            }
            _ => pick(self.random, plain).into(),
        }
    }
}

pub fn long(number: i64) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), if number < 0 { !number as u64 * 2 + 1 } else { number as u64 * 2 });
    while rest > 127 {
        bytes.push(128 + (rest % 128) as u8);
        rest /= 128;
    }
    [bytes, vec![rest as u8]].concat()
}

pub fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

/// Written here, since apache-avro neither splits a list into blocks nor keeps a map's order.
pub fn any_record(random: &mut Rng, schema: &Schema) -> Vec<u8> {
    any_datum(random, schema, ResolvedSchema::new(schema).unwrap().get_names(), 0)
}

fn any_datum(random: &mut Rng, schema: &Schema, names: &NamesRef, depth: u32) -> Vec<u8> {
    let noise = |random: &mut Rng, length| (0..length).map(|_| random.u8(..)).collect::<Vec<_>>();
    let inner = |random: &mut Rng, schema| any_datum(random, schema, names, depth + 1);
    let (length, count) = (random.usize(1..16), if depth > 5 { 0 } else { random.usize(..4) });
    match schema {
        Schema::Null => Vec::new(),
        Schema::Boolean => vec![random.u8(..2)],
        Schema::Int | Schema::TimeMillis => long((any_integer(random) as i32).into()),
        Schema::Date => long(random.i64(-700_000..700_000)),
        Schema::LocalTimestampMillis | Schema::LocalTimestampMicros => long(any_integer(random) >> 20),
        Schema::Float => pick(random, &[0.0, 19.9, -1e-9, 3e30, 16_777_216.0, f32::NAN]).to_le_bytes().into(),
        Schema::Double if random.bool() => (f64::from(random.i32(..)) / 100.0).to_le_bytes().into(),
        Schema::Double => noise(random, 8),
        Schema::String => sized(any_text(random)),
        Schema::Uuid(UuidSchema::String) => sized(Uuid::from_u128(random.u128(..)).to_string()),
        Schema::Fixed(fixed) | Schema::Duration(fixed) | Schema::Uuid(UuidSchema::Fixed(fixed)) => {
            noise(random, fixed.size)
        }
        Schema::Decimal(decimal) if matches!(decimal.inner, InnerDecimalSchema::Fixed(_)) => {
            any_integer(random).to_be_bytes().into()
        }
        Schema::Bytes | Schema::Decimal(_) => sized(noise(random, length)),
        Schema::BigDecimal => sized([sized(noise(random, length)), long(random.i64(-9..30))].concat()),
        Schema::Enum(choices) => long(random.usize(..choices.symbols.len()) as i64),
        Schema::Ref { name } => inner(random, names[name]),
        Schema::Record(record) => record.fields.iter().flat_map(|field| inner(random, &field.schema)).collect(),
        Schema::Union(union) => {
            let index = if depth > 5 { 0 } else { random.usize(..union.variants().len()) };
            [long(index as i64), inner(random, &union.variants()[index])].concat()
        }
        Schema::Array(array) => {
            let items: Vec<_> = (0..count).map(|_| inner(random, &array.items)).collect();
            blocks(random, &items)
        }
        Schema::Map(map) => {
            let mut keys = ["a", "f0", "点", "a.f0", "a.a"];
            random.shuffle(&mut keys);
            let entry = |key| [sized(key), inner(random, &map.types)].concat();
            let entries: Vec<_> = keys[..count].iter().map(entry).collect();
            blocks(random, &entries)
        }
        _ => long(any_integer(random)),
    }
}

fn blocks(random: &mut Rng, items: &[Vec<u8>]) -> Vec<u8> {
    let blocks = items.chunks(random.usize(1..4)).flat_map(|items| match (items.len() as i64, random.bool()) {
        (count, true) => [long(count), items.concat()].concat(),
        (count, false) => [long(-count), sized(items.concat())].concat(),
    });
    blocks.chain([0]).collect()
}

/// `None` if apache-avro refuses the bytes, or leaves some.
pub fn as_apache_reads(schema: &Schema, mut bytes: &[u8]) -> Option<Json> {
    apache_avro::util::max_allocation_bytes(1 << 20);
    let value = GenericDatumReader::builder(schema).build().unwrap().read_value(&mut bytes).ok()?;
    bytes.is_empty().then(|| tree(&value, schema, ResolvedSchema::new(schema).unwrap().get_names()))
}

fn tree(value: &Value, schema: &Schema, names: &NamesRef) -> Json {
    let civil = |nanoseconds: i128| {
        let time = Timestamp::from_second(nanoseconds.div_euclid(1_000_000_000).try_into().ok()?).ok()?;
        let time = time + jiff::SignedDuration::from_nanos(nanoseconds.rem_euclid(1_000_000_000) as i64);
        Some(Offset::UTC.to_datetime(time))
    };
    let local = |count: &i64, unit: i128| civil(i128::from(*count) * unit).map(|time| time.to_string()).into();
    let decimal = |number: &BigDecimal| {
        let (digits, scale) = number.as_bigint_and_exponent();
        (scale.abs() <= 400 && i128::try_from(digits).is_ok()).then(|| number.normalized().to_plain_string()).into()
    };
    match (value, schema) {
        (_, Schema::Ref { name }) => tree(value, names[name], names),
        (Value::Union(index, value), Schema::Union(union)) => tree(value, &union.variants()[*index as usize], names),
        (Value::Record(values), Schema::Record(record)) => (record.fields.iter().zip(values))
            .flat_map(|(field, (name, value))| {
                let value = tree(value, &field.schema, names);
                field.aliases.iter().chain([name]).map(move |name| (name.clone(), value.clone()))
            })
            .collect(),
        (Value::Array(items), Schema::Array(array)) => {
            items.iter().map(|item| tree(item, &array.items, names)).collect()
        }
        (Value::Map(entries), Schema::Map(map)) => {
            let sorted: std::collections::BTreeMap<_, _> = entries.iter().collect();
            sorted.into_iter().map(|(key, value)| (key.clone(), tree(value, &map.types, names))).collect()
        }
        (Value::Decimal(digits), Schema::Decimal(of)) => {
            decimal(&BigDecimal::new(digits.clone().into(), of.scale as i64))
        }
        (Value::BigDecimal(number), _) => decimal(number),
        (Value::Null, _) => Json::Null,
        (Value::Boolean(truth), _) => truth.to_string().into(),
        (Value::Int(count) | Value::TimeMillis(count), _) => count.to_string().into(),
        (Value::Long(count) | Value::TimeMicros(count) | Value::TimestampMillis(count), _) => count.to_string().into(),
        (Value::TimestampMicros(count) | Value::TimestampNanos(count), _) => count.to_string().into(),
        (Value::Float(single), _) => number(single.to_string().parse().unwrap()),
        (Value::Double(double), _) => number(*double),
        (Value::String(text) | Value::Enum(_, text), _) => text.as_str().into(),
        (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => opaque(bytes),
        (Value::Duration(duration), _) => opaque(&<[u8; 12]>::from(duration)),
        (Value::Uuid(uuid), _) => uuid.to_string().into(),
        (Value::Date(days), _) => {
            civil(i128::from(*days) * 86_400_000_000_000).map(|time| time.date().to_string()).into()
        }
        (Value::LocalTimestampMillis(count), _) => local(count, 1_000_000),
        (Value::LocalTimestampMicros(count), _) => local(count, 1_000),
        (Value::LocalTimestampNanos(count), _) => local(count, 1),
        other => panic!("{other:?}"),
    }
}
