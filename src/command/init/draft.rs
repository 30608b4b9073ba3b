//! The text of a first config.

use std::collections::BTreeSet;
use std::fmt::{Display, Formatter, Result};

use super::Init;
use super::guess::Guess;

const TYPES_COUNTED: usize = 8;
const PATHS_LISTED: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Registry,
    Json,
    Protobuf,
}

pub(super) struct Draft<'d> {
    pub options: &'d Init,
    pub encoding: Encoding,
    pub guess: &'d Guess,
}

impl Display for Draft<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        self.cluster(out)?;
        self.source(out)?;
        self.fields(out)?;
        self.view(out)?;
        writeln!(out, "\n[[sink]]\ntype = \"redis\"\nurl = \"redis://localhost:6379\"")
    }
}

impl Draft<'_> {
    fn cluster(&self, out: &mut Formatter<'_>) -> Result {
        let Init { name, brokers, properties, registry, .. } = self.options;
        writeln!(out, "# A first config, guessed from a sample. `freshet check` shows the events that it gives.\n")?;
        writeln!(
            out,
            "name = {}   # prefixes the consumer groups, the internal topics and the Redis keys",
            quoted(name)
        )?;
        writeln!(out, "\n[kafka]\nbrokers = {}", quoted(brokers))?;
        for (key, value) in properties.iter().filter_map(|setting| setting.split_once('=')) {
            writeln!(out, "properties.{} = {}", quoted(key), quoted(value))?;
        }
        if self.encoding == Encoding::Registry {
            writeln!(out, "\n[registry]\nurl = {}", quoted(registry))?;
        }
        Ok(())
    }

    fn source(&self, out: &mut Formatter<'_>) -> Result {
        match &self.options.topic {
            Some(topic) => writeln!(out, "\n[[source]]\ntopics = [{}]", quoted(topic))?,
            None => writeln!(out, "\n[[source]]\ntopics = [\"events\"]   # name the topics that carry such events")?,
        }
        match (self.encoding, self.options.descriptors.as_ref().zip(self.options.message.as_ref())) {
            (Encoding::Protobuf, Some((descriptors, message))) => {
                writeln!(out, "format = \"protobuf\"\ndescriptors = {}", quoted(descriptors))?;
                writeln!(out, "message = {}", quoted(message))?;
            }
            (Encoding::Json, _) => writeln!(out, "format = \"json\"")?,
            _ => writeln!(out, "format = \"registry\"")?,
        }
        if let Some(each) = &self.guess.each {
            writeln!(
                out,
                "each = {}   # a record is a batch, and paths start at each element of this list",
                quoted(each)
            )?;
        }
        if self.guess.needs_zone {
            writeln!(out, "# The times name no zone. Until this says which it is, the records are dead letters.")?;
            writeln!(out, "# timezone = \"UTC\"")?;
        }
        Ok(())
    }

    fn fields(&self, out: &mut Formatter<'_>) -> Result {
        let Guess { id, weak_id, event_type, time, client_time, user, item, price, paths, .. } = self.guess;
        let first_of = |paths: Vec<&str>| match paths.as_slice() {
            [only] => quoted(only),
            _ => format!("[{}]", paths.into_iter().map(quoted).collect::<Vec<_>>().join(", ")),
        };
        let type_path = quoted(event_type.as_deref().unwrap_or("$kafka.topic"));
        let time_path = first_of(time.as_deref().into_iter().chain(["$kafka.timestamp"]).collect());
        let user_path =
            if user.is_empty() { quoted("$kafka.key") } else { first_of(user.iter().map(|path| &**path).collect()) };
        writeln!(
            out,
            "\n# Our name for a field = its path in the record. In a list, the first path with a value wins."
        )?;
        writeln!(out, "[source.fields]")?;
        match id {
            Some(id) => writeln!(out, "event_id = {}   # copies of an event share it, and count once", quoted(id))?,
            None => {
                let optional = |path: &String| format!(", [{}, {{ text = \"-\" }}]", quoted(path));
                let others: String = item.iter().chain(weak_id).map(optional).collect();
                writeln!(out, "# No path looks like an event's id, so events that agree in all of these count once.")?;
                writeln!(out, "event_id = {{ join = [{user_path}, {type_path}, {time_path}{others}] }}")?;
            }
        }
        writeln!(out, "event_type = {type_path}\ntime = {time_path}   # windows go by this")?;
        if let Some(path) = client_time {
            writeln!(out, "client_time = {}   # only to notice a device whose clock is off", quoted(path))?;
        }
        writeln!(out, "user_id = {user_path}")?;
        for (name, path) in [("item_id", item), ("price", price)] {
            path.iter().try_for_each(|path| writeln!(out, "{name} = {}", quoted(path)))?;
        }
        let used: Vec<_> = [id, event_type, time, client_time, item, price].into_iter().flatten().chain(user).collect();
        let others = paths.iter().filter(|(path, _)| !used.contains(path)).take(PATHS_LISTED);
        for (index, (path, values)) in others.enumerate() {
            let title = if index == 0 { "# Other paths, each with a value from the sample:\n" } else { "" };
            writeln!(out, "{title}#   {}: {}", quoted(path), quoted(&format!("{:.40}", values[0])))?;
        }
        Ok(())
    }

    fn view(&self, out: &mut Formatter<'_>) -> Result {
        let mut names = BTreeSet::from(["events", "recent_items", "mean_price"].map(String::from));
        writeln!(out, "\n# One row for each user. A feature gives a field for each window: events_1h and events_24h.")?;
        writeln!(out, "[[view]]\nname = \"user\"\nkey = \"user_id\"")?;
        let mut feature = |name: &str, body: &str| {
            writeln!(out, "\n[[view.feature]]\nname = \"{name}\"\n{body}\nwindows = [\"1h\", \"24h\"]")
        };
        feature("events", "aggregate = \"count\"")?;
        for (index, (event_type, count)) in self.guess.types.iter().take(TYPES_COUNTED).enumerate() {
            let name = format!("{event_type:.60}").replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            let name = name.trim_matches('_').to_lowercase();
            let is_usable = name.starts_with(|first: char| first.is_ascii_alphabetic()) && !name.starts_with("type_");
            let name = if is_usable && names.insert(name.clone()) { name } else { format!("type_{index}") };
            feature(
                &name,
                &format!("aggregate = \"count\"\nevents = [{}]   # {count} in the sample", quoted(event_type)),
            )?;
        }
        if self.guess.item.is_some() {
            feature("recent_items", "aggregate = \"recent\"\nvalue = \"item_id\"\nk = 10")?;
        }
        if self.guess.price.is_some() {
            feature("mean_price", "aggregate = \"mean\"\nvalue = \"price\"")?;
        }
        Ok(())
    }
}

/// A TOML string on one line, so that it can stand in a comment too. JSON's escapes are TOML's, but for DEL.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}
