//! Descriptors, from the text that a registry holds or from a file that `protoc` wrote.

use std::collections::BTreeMap;

use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use super::read::message_indexes;
use crate::config::suggestion;
use crate::wire::Input;

const ROOT: &str = "the schema";
/// The parser recurses once for each level.
const DEEPEST_TEXT: i64 = 64;

/// Imports that Confluent's serializers do not register, besides those of `google/protobuf`.
const BUILT_IN: [(&str, &str); 19] = [
    (
        "confluent/meta.proto",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    ("confluent/type/decimal.proto", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"),
    (
        "google/type/calendar_period.proto",
        "enum CalendarPeriod {
            CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2; FORTNIGHT = 3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7;
        }",
    ),
    (
        "google/type/color.proto",
        r#"import "google/protobuf/wrappers.proto";
        message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }"#,
    ),
    (
        "google/type/datetime.proto",
        r#"import "google/protobuf/duration.proto";
        message DateTime {
            int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6;
            int32 nanos = 7; oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
        }
        message TimeZone { string id = 1; string version = 2; }"#,
    ),
    (
        "google/type/dayofweek.proto",
        "enum DayOfWeek {
            DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6;
            SUNDAY = 7;
        }",
    ),
    (
        "google/type/expr.proto",
        "message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }",
    ),
    ("google/type/localized_text.proto", "message LocalizedText { string text = 1; string language_code = 2; }"),
    (
        "google/type/month.proto",
        "enum Month {
            MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5; JUNE = 6; JULY = 7;
            AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12;
        }",
    ),
    (
        "google/type/phone_number.proto",
        "message PhoneNumber {
            message ShortCode { string region_code = 1; string number = 2; }
            oneof kind { string e164_number = 1; ShortCode short_code = 2; }
            string extension = 3;
        }",
    ),
    (
        "google/type/postal_address.proto",
        "message PostalAddress {
            int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4;
            string sorting_code = 5; string administrative_area = 6; string locality = 7; string sublocality = 8;
            repeated string address_lines = 9; repeated string recipients = 10; string organization = 11;
        }",
    ),
    ("google/type/quaternion.proto", "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }"),
    ("google/type/date.proto", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/decimal.proto", "message Decimal { string value = 1; }"),
    ("google/type/fraction.proto", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    (
        "google/type/interval.proto",
        r#"import "google/protobuf/timestamp.proto";
        message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#,
    ),
    ("google/type/latlng.proto", "message LatLng { double latitude = 1; double longitude = 2; }"),
    ("google/type/money.proto", "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"),
    (
        "google/type/timeofday.proto",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// `imports` are the files that it imports, each with its name.
pub fn parse_file(text: &str, imports: &[(&str, &str)]) -> Result<FileDescriptor, String> {
    let built_in = BUILT_IN.iter().map(|(name, body)| {
        let package = name.rsplit_once('/').unwrap_or_default().0.replace('/', ".");
        ((*name).to_owned(), format!("syntax = \"proto3\"; package {package}; {body}"))
    });
    let given = imports.iter().copied().chain([(ROOT, text)]).map(|(name, text)| (name.into(), text.into()));
    let mut files = ChainFileResolver::new();
    files.add(GoogleFileResolver::new());
    files.add(Texts(built_in.chain(given).collect()));
    let mut compiler = protox::Compiler::with_file_resolver(files);
    compiler.open_file(ROOT).map_err(|error| format!("{error:?}"))?;
    compiler.descriptor_pool().get_file_by_name(ROOT).ok_or_else(|| "it is empty".into())
}

struct Texts(BTreeMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let text = self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        let mut depths = text.bytes().scan(0, |depth, byte| {
            *depth = (*depth + i64::from(byte == b'{') - i64::from(byte == b'}')).max(0);
            Some(*depth)
        });
        if depths.any(|depth| depth > DEEPEST_TEXT) {
            return Err(protox::Error::new(format!("{name} is nested over {DEEPEST_TEXT} deep")));
        }
        File::from_source(name, text)
    }
}

/// Well-known types need not be in the set.
pub fn parse_descriptors(bytes: &[u8]) -> Result<DescriptorPool, String> {
    let mut pool = DescriptorPool::global();
    pool.decode_file_descriptor_set(bytes)
        .map_err(|error| format!("{error}: write it with protoc --include_imports --descriptor_set_out"))?;
    Ok(pool)
}

pub fn message_named(pool: &DescriptorPool, name: &str) -> Result<MessageDescriptor, String> {
    pool.get_message_by_name(name).ok_or_else(|| {
        let own = |message: &MessageDescriptor| !message.is_map_entry() && message.package_name() != "google.protobuf";
        let known: Vec<_> = pool.all_messages().filter(own).collect();
        format!("there is no message `{name}`: {}", suggestion(name, known.iter().map(MessageDescriptor::full_name)))
    })
}

/// The message that a record's indexes name.
pub fn message_at(file: &FileDescriptor, indexes: &mut Input<'_>) -> Option<MessageDescriptor> {
    let mut indexes = message_indexes(indexes).ok()?;
    let outermost = file.messages().nth(indexes.next()?.ok()?)?;
    indexes.try_fold(outermost, |outer, index| outer.child_messages().nth(index.ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn all_that_is_built_in_can_be_imported() {
        let imports: String = super::BUILT_IN.iter().map(|(name, _)| format!("import '{name}';")).collect();
        super::parse_file(&format!("syntax = 'proto3'; {imports}"), &[]).unwrap();
    }
}
