use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use tokio::runtime::Handle;

use super::ConfigFile;
use crate::config::{Plan, Side};
use crate::feed::JournalAppender;
use crate::files::Excluded;
use crate::ingest::LONGEST_KEY;
use crate::journal;
use crate::kafka::{Admin, JournalReader, append_erasures};
use crate::value::split;

const PATIENCE: Duration = Duration::from_secs(15);
/// So that a record stays within the journal's limit.
const BYTES_PER_RECORD: usize = 256 << 10;

/// Erase keys' events up to now, in every view whose key includes theirs. It cannot be undone
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet forget user user_42 --config shop.toml
  freshet forget user --keys erasures.txt --config shop.toml")]
pub struct Forget {
    view: String,
    /// The parts of a key of several fields are joined by `|`
    #[arg(value_name = "KEY", required_unless_present = "list")]
    keys: Vec<String>,
    /// A file with a key on each line, which `backfill` and `import` also take, as --exclude
    #[arg(long = "keys", value_name = "FILE")]
    list: Option<String>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Forget {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, runtime) = (Arc::new(self.config.load()?), Handle::current());
        tokio::task::spawn_blocking(move || self.forget(&plan, &runtime)).await?
    }

    fn forget(&self, plan: &Arc<Plan>, runtime: &Handle) -> anyhow::Result<()> {
        let view = &plan.views[plan.view_named(&self.view).map_err(|message| anyhow!(message))?];
        let fields: Vec<_> = view.key.iter().map(|field| plan.fields[*field].as_str()).collect();
        let list = self.list.as_ref().map(|list| Excluded::load(&list.parse()?, Some(&self.view), plan));
        let list = list.transpose()?.unwrap_or_default();
        let keys: BTreeSet<_> = list.keys().chain(self.keys.iter().map(String::as_bytes)).collect();
        let count = keys.len();
        let keys = Vec::from_iter(keys);
        ensure!(!keys.is_empty(), "the file has no key: put one on each line");
        keys.iter().try_for_each(|key| check_key(key, &fields))?;

        let (journal, admin) = (JournalReader::of_started(plan)?, Admin::new(plan, Side::Own, runtime.clone())?);
        admin.make_ours(plan)?;
        let mut appender = JournalAppender::new(plan)?;
        let (requested_at, mut erasures) = (appender.read_clock()?.earliest, Vec::new());
        let longest = keys.iter().map(|key| key.len()).max().unwrap_or(0);
        for keys in keys.chunks(BYTES_PER_RECORD / (longest + 2)) {
            // Every shard may have keys that these are a part of, now or in a later view.
            let request = journal::Forget { fields: fields.clone(), keys: keys.into() };
            appender.append_to_all(&request.record())?;
            erasures.push(request.to_erasure(plan, requested_at));
        }
        appender.flush()?;
        append_erasures(&admin, plan, &erasures).context(
            "the workers will erase the keys, but a replacement pipeline would not: fix this, and run the command again",
        )?;

        let reached = plan.views.iter().filter(|other| view.key.iter().all(|field| other.key.contains(field)));
        let views = reached.map(|view| view.name.as_str()).collect::<Vec<_>>().join(", ");
        let keys = if count == 1 { "1 key".into() } else { format!("{count} keys") };
        if journal.await_rows(PATIENCE)? {
            writeln!(stdout(), "erased {keys} from every sink, in the views: {views}")?;
        } else {
            writeln!(stdout(), "the journal has the request to erase {keys}, in the views: {views}")?;
            writeln!(stdout(), "not every shard has acted on it yet; each will once it is served: see `freshet lag`")?;
        }
        Ok(())
    }
}

/// One that no row can have is a mistake, and the row that was meant would stay.
fn check_key(key: &[u8], fields: &[&str]) -> anyhow::Result<()> {
    let (text, parts) = (String::from_utf8_lossy(key), if fields.len() == 1 { vec![key.into()] } else { split(key) });
    ensure!(key.len() <= LONGEST_KEY, "nothing was erased: no key is over {LONGEST_KEY} bytes, as `{text:.40}…` is");
    ensure!(
        parts.len() == fields.len() && parts.iter().all(|part| !part.is_empty()),
        "nothing was erased: {text:?} is not a key of this view: give {}",
        fields.join("|")
    );
    Ok(())
}
