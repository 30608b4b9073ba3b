//! Derives from the config how the text at each input path is used.

use std::collections::BTreeMap;

use super::read::TextUsage;
use crate::config::{EVENT_ID, EVENT_TYPE, FieldId, Origin, Plan};
use crate::expr::TextRead;
use crate::feature::Reads;

/// Returns the usage by path, for the fields of `plan.sources[source_index]`.
pub fn collect_text_usage(plan: &Plan, source_index: usize) -> BTreeMap<String, TextUsage> {
    let (source, mut usage_by_path) = (&plan.sources[source_index], BTreeMap::<String, TextUsage>::new());
    let source_fields = source.fields.iter().enumerate().filter_map(|(field, origin)| Some((field, origin.as_ref()?)));
    let emitted_fields = source.emits.iter().flat_map(|emit| &emit.fields).map(|(field, origin)| (*field, origin));
    for (field, origin) in source_fields.chain(emitted_fields) {
        let (usage, mut origins) = (collect_field_usage(plan, source_index, field), vec![origin]);
        while let Some(origin) = origins.pop() {
            match origin {
                Origin::Path(path) => usage_by_path.entry(path.path.clone()).or_default().merge(usage),
                Origin::First(parts) | Origin::Join(parts) => origins.extend(parts),
                _ => {}
            }
        }
    }
    usage_by_path
}

pub fn collect_field_usage(plan: &Plan, source_index: usize, field: FieldId) -> TextUsage {
    let source = &plan.sources[source_index];
    let is_key = plan.views.iter().any(|view| view.key.contains(&field));
    let mut usage =
        TextUsage { is_identifier: is_key || [EVENT_ID, EVENT_TYPE].contains(&field), ..TextUsage::default() };
    let filters = source.filter.iter().chain(source.emits.iter().flat_map(|emit| &emit.filter));
    let mut expressions: Vec<_> = filters.map(|filter| (filter, None)).collect();
    for feature in plan.views.iter().flat_map(|view| &view.features) {
        let value_read = (feature.aggregate.reads() == Reads::Text).then_some(TextRead::Opaque);
        expressions.extend(feature.filter.iter().map(|filter| (filter, None)));
        expressions.extend(feature.value.iter().map(|value| (value, value_read)));
        expressions.extend(feature.by.iter().map(|by| (&by.sql, Some(TextRead::Opaque))));
    }
    for (compiled, result_read) in expressions {
        compiled.expr.visit_text_reads(result_read, &mut |read_field, read| {
            if read_field == field {
                record_text_read(&mut usage, read);
            }
        });
    }
    usage
}

fn record_text_read(usage: &mut TextUsage, read: TextRead<'_>) {
    let is_numeric = |literal: &str, symbols: &str| {
        literal.chars().all(|character| character.is_ascii_digit() || symbols.contains(character))
    };
    match read {
        TextRead::ComparedWith(literal) if is_numeric(literal, "-") => usage.has_integer_literal = true,
        TextRead::ComparedWith(literal) => usage.has_decimal_literal |= is_numeric(literal, "-."),
        TextRead::MatchedWith(pattern) if pattern.contains('.') => {
            usage.has_decimal_literal |= is_numeric(pattern, "-.%_");
        }
        TextRead::MatchedWith(pattern) => usage.has_opaque_read |= is_numeric(pattern, "-%_"),
        TextRead::Opaque => usage.has_opaque_read = true,
    }
}
