//! The least that the pipeline's Kafka user must be allowed.

use std::collections::BTreeSet;

use super::Report;
use crate::config::{Plan, Side};

struct Grant {
    side: Side,
    /// `topic` or `group`.
    kind: &'static str,
    name: String,
    is_prefix: bool,
    /// `Read` and `Write` imply `Describe`.
    operations: Vec<&'static str>,
}

fn grants(plan: &Plan) -> Vec<Grant> {
    let grant = |side, kind, name: &str, operations: &[&'static str]| Grant {
        side,
        kind,
        name: name.into(),
        is_prefix: false,
        operations: operations.to_vec(),
    };
    let own = |topic: &str, operations: &[&'static str]| {
        let create = plan.kafka.create_topics.then_some("Create");
        grant(Side::Own, "topic", topic, &[operations, create.as_slice()].concat())
    };
    let mut grants: Vec<_> = plan.source_topics().map(|topic| grant(Side::Source, "topic", topic, &["Read"])).collect();
    let patterns = plan.sources.iter().flat_map(|source| &source.patterns);
    for start in patterns.map(|pattern| literal_start(pattern.as_str())).collect::<BTreeSet<_>>() {
        let name = if start.is_empty() { "*" } else { &start };
        grants.push(Grant { is_prefix: !start.is_empty(), ..grant(Side::Source, "topic", name, &["Read"]) });
    }
    let names = &plan.names;
    grants.extend([
        grant(Side::Source, "group", &names.ingest_group, &["Read"]),
        Grant { is_prefix: true, ..grant(Side::Source, "group", &crate::archive::group_of(plan, ""), &["Read"]) },
        grant(Side::Own, "group", &names.compute_group, &["Read"]),
        own(&names.journal, &["Read", "Write", "DescribeConfigs"]),
        own(&names.dead_letters, &["Read", "Write"]),
        own(&names.status, &["Read", "Write"]),
        own(&names.erasures, &["Read", "Write"]),
    ]);
    grants.extend(plan.feature_topics().map(|topic| own(&topic, &["Read", "Write", "DescribeConfigs"])));
    grants
}

/// What `remove` needs besides.
fn to_remove(plan: &Plan) -> impl Iterator<Item = Grant> {
    let ours = grants(plan)
        .into_iter()
        .filter(|grant| (grant.side == Side::Own || grant.kind == "group") && grant.name != plan.names.erasures);
    ours.map(|grant| Grant { operations: vec!["Delete"], ..grant })
}

/// What every name that a pattern matches starts with.
fn literal_start(pattern: &str) -> String {
    let (mut depth, mut start) = (0, String::new());
    let has_choice = pattern.chars().any(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == '|' && depth <= 0
    });
    let mut letters = pattern.chars().skip(1).peekable();
    while let Some(letter) = letters.next().filter(|_| !has_choice) {
        let literal = match letter {
            '\\' => letters.next().filter(|escaped| ".-".contains(*escaped)),
            _ => Some(letter).filter(|letter| letter.is_ascii_alphanumeric() || "_-".contains(*letter)),
        };
        match literal.filter(|_| letters.peek().is_none_or(|next| !"?*{".contains(*next))) {
            Some(literal) => start.push(literal),
            None => break,
        }
    }
    start
}

pub(super) fn tell(plan: &Plan, report: &Report) {
    report.note("ACLs that a cluster with an authorizer must have; --acls prints the commands");
    for Grant { side, kind, name, is_prefix, operations } in grants(plan) {
        let place = plan.kafka.own.as_ref().map(|_| format!(" at {}", plan.kafka.cluster(side).brokers));
        let (rest, place) = (if is_prefix { "*" } else { "" }, place.unwrap_or_default());
        report.detail(format_args!("{kind} {name}{rest}{place}: {}", operations.join(", ")));
    }
    report.detail("`remove` also needs Delete on all but the source topics and the erasures topic");
}

/// For a shell, one on a line.
pub(super) fn commands(plan: &Plan, principal: &str) -> String {
    let command = |Grant { side, kind, name, is_prefix, operations }| {
        let operations: String = operations.iter().map(|operation| format!(" --operation {operation}")).collect();
        format!(
            "kafka-acls.sh --bootstrap-server {} --add --allow-principal {}{operations} --{kind} {}{}\n",
            quoted(&plan.kafka.cluster(side).brokers),
            quoted(principal),
            quoted(&name),
            if is_prefix { " --resource-pattern-type prefixed" } else { "" }
        )
    };
    let usual: String = grants(plan).into_iter().map(command).collect();
    let removal: String = to_remove(plan).map(|grant| format!("# {}", command(grant))).collect();
    format!("{usual}\n# Only for `freshet remove`:\n{removal}")
}

fn quoted(word: &str) -> String {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:,=".contains(&byte));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_prefix_covers_all_that_its_pattern_matches() {
        let cases = [
            ("^events_(ios|web)$", "events_"),
            (r"^app\.v1\..*", "app.v1."),
            ("^app.v1", "app"),
            ("^events?_", "event"),
            (r"^a\d+", "a"),
            ("^ios|web", ""),
            ("^(?i)ios", ""),
        ];
        assert_eq!(cases.map(|(pattern, _)| super::literal_start(pattern)), cases.map(|(_, start)| start));
    }
}
