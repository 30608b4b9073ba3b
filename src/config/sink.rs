//! `[[sink]]`.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::problem::{Checked, Problem, parsed, require, suggestion};
use super::spanned::Spanned;
use super::values::{Text, Texts, endpoint, kafka_name};
use super::{Feast, KeyType, Login, Plan, Redis, Sink, Target, Tls, Topics};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SinkTable {
    #[serde(rename = "type")]
    kind: Spanned<Kind>,
    views: Option<Spanned<Texts>>,
    url: Option<Spanned<Texts>>,
    prefix: Option<Text>,
    master: Option<Text>,
    username: Option<Text>,
    password: Option<Text>,
    ca_file: Option<Text>,
    certificate_file: Option<Text>,
    key_file: Option<Text>,
    project: Option<Text>,
    key_types: Option<Spanned<BTreeMap<Text, KeyType>>>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Redis,
    Feast,
    Kafka,
}

impl SinkTable {
    pub fn check(&self, plan: &Plan, folder: &Path) -> Checked<Sink> {
        self.refuse_needless_keys()?;
        let mut views: Vec<_> = match &self.views {
            Some(names) => (Texts::of(names, "views")?.iter())
                .map(|name| parsed(name, |name| plan.view_named(name)))
                .collect::<Checked<_>>()?,
            None => (0..plan.views.len()).collect(),
        };
        views.sort_unstable();
        views.dedup();
        let target = match self.kind.get_ref() {
            Kind::Redis => Target::Redis(self.redis(plan, folder)?),
            Kind::Feast => Target::Feast(self.redis(plan, folder)?, self.feast(plan, &views)?),
            Kind::Kafka => Target::Kafka(self.topics(plan, &views)?),
        };
        let sink = Sink { views, target };
        match plan.sinks.iter().find_map(|other| clash(&sink, other)) {
            Some(message) => Err(Problem::at(&self.kind, message)),
            None => Ok(sink),
        }
    }

    /// A key that would do nothing is most likely a mistake.
    fn refuse_needless_keys(&self) -> Checked<()> {
        let (of_redis, of_feast) = (*self.kind.get_ref() != Kind::Kafka, *self.kind.get_ref() == Kind::Feast);
        let keys = [
            ("url", self.url.as_ref().map(Spanned::span), of_redis),
            ("master", self.master.as_ref().map(Spanned::span), of_redis),
            ("username", self.username.as_ref().map(Spanned::span), of_redis),
            ("password", self.password.as_ref().map(Spanned::span), of_redis),
            ("ca_file", self.ca_file.as_ref().map(Spanned::span), of_redis),
            ("certificate_file", self.certificate_file.as_ref().map(Spanned::span), of_redis),
            ("key_file", self.key_file.as_ref().map(Spanned::span), of_redis),
            ("project", self.project.as_ref().map(Spanned::span), of_feast),
            ("key_types", self.key_types.as_ref().map(Spanned::span), of_feast),
        ];
        match keys.into_iter().find(|(_, span, is_needed)| span.is_some() && !is_needed) {
            Some((key, span, _)) => {
                Err(Problem { span, message: format!("a sink of this `type` has no `{key}`: remove it") })
            }
            None => Ok(()),
        }
    }

    fn prefix(&self, plan: &Plan) -> String {
        self.prefix.as_ref().map_or_else(|| plan.name.clone(), Text::to_string)
    }

    fn redis(&self, plan: &Plan, folder: &Path) -> Checked<Redis> {
        let urls = self.url.as_ref().ok_or_else(|| Problem::at(&self.kind, "the key `url` is missing: add it"))?;
        let urls = (Texts::of(urls, "url")?.iter())
            .map(|url| endpoint(url, &["redis", "rediss"], "redis://localhost:6379"))
            .collect::<Checked<Vec<_>>>()?;
        Ok(Redis {
            master: self.master.as_ref().map(Text::to_string),
            login: Login::of(&self.username, &self.password),
            tls: Tls::of([&self.ca_file, &self.certificate_file, &self.key_file], &urls, folder)?,
            prefix: self.prefix(plan),
            urls,
        })
    }

    fn feast(&self, plan: &Plan, views: &[usize]) -> Checked<Feast> {
        let missing = || Problem::at(&self.kind, "the key `project` is missing: add the one in feature_store.yaml");
        let project = parsed(self.project.as_ref().ok_or_else(missing)?, project_name)?;
        let mut keys: Vec<_> =
            views.iter().flat_map(|view| &plan.views[*view].key).map(|part| plan.fields[*part].as_str()).collect();
        keys.sort_unstable();
        keys.dedup();
        let mut key_types = BTreeMap::new();
        for (field, key_type) in self.key_types.iter().flat_map(Spanned::get_ref) {
            require(keys.contains(&field.get_ref().as_str()), field, || {
                let remedy = suggestion(field.get_ref(), keys.iter().copied());
                format!("`{field}` is not in the key of a view that this sink writes: {remedy}")
            })?;
            key_types.insert(field.to_string(), *key_type);
        }
        Ok(Feast { project, key_types })
    }

    fn topics(&self, plan: &Plan, views: &[usize]) -> Checked<Topics> {
        require(plan.registry.is_some(), &self.kind, || {
            "a Kafka sink registers its rows' schema: add a [registry] with its `url`".into()
        })?;
        let topics = Topics { prefix: self.prefix(plan) };
        for topic in views.iter().map(|view| topics.of(&plan.views[*view])) {
            kafka_name(&topic).map_err(|message| Problem::at(&self.kind, message))?;
            let is_free = plan.source_of(&topic).is_none() && !plan.names.has_topic(&topic);
            require(is_free, &self.kind, || format!("the topic `{topic}` has another use: give this sink a `prefix`"))?;
        }
        Ok(topics)
    }
}

/// Of two sinks in one place, each would take the other's writes for a later owner's.
fn clash(sink: &Sink, other: &Sink) -> Option<&'static str> {
    let server = |redis: &Redis| (redis.urls.first().map(ToString::to_string), redis.master.clone());
    let shares_a_view = sink.views.iter().any(|view| other.views.contains(view));
    match (&sink.target, &other.target) {
        (Target::Redis(one), Target::Redis(two)) if server(one) == server(two) && one.prefix == two.prefix => {
            Some("another sink has this `url` and `prefix`: merge the two, or give this one a `prefix` of its own")
        }
        (Target::Feast(one, feast), Target::Feast(two, same)) if feast.project == same.project => {
            let meets = server(one) == server(two) && (shares_a_view || one.prefix == two.prefix);
            meets.then_some("another sink has this `url` and `project`: merge the two")
        }
        (Target::Kafka(one), Target::Kafka(two)) if shares_a_view && one.prefix == two.prefix => {
            Some("another sink writes one of these views to the same topic: remove it from the `views` of one")
        }
        _ => None,
    }
}

fn project_name(name: &str) -> Result<String, String> {
    let is_legal = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(is_legal) {
        return Ok(name.to_owned());
    }
    Err(format!("Feast does not allow the project `{name}`: start with a letter or digit, and add only `_` and `-`"))
}
