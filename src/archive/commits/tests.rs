//! Archivers that race, and die between any two calls to the store.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};

use super::*;
use crate::time::HOUR;

const RECORDS: i64 = 30;

/// Lands a few offsets of one partition or of both, in two files that list them.
async fn land_some(store: Arc<dyn ObjectStore>, mut random: fastrand::Rng) -> anyhow::Result<()> {
    let mut commits = Commits::open(store).await?;
    loop {
        let (mut advances, mut texts) = (BTreeMap::new(), [String::new(), String::new()]);
        for number in random.choice([0..1, 1..2, 0..2]).unwrap() {
            let partition = Partition { topic: "events".into(), number };
            let from = commits.position(&partition);
            let offsets = from.next.unwrap_or(0)..RECORDS.min(from.next.unwrap_or(0) + random.i64(1..4));
            offsets.clone().for_each(|offset| texts[offset as usize % 2] += &format!("{number}:{offset:02} "));
            advances.insert(partition, Advance { from, to: offsets.end });
        }
        let (mut files, (partition, advance)) = (Vec::new(), advances.first_key_value().unwrap());
        for (text, hour) in texts.into_iter().zip([0, HOUR]) {
            files.push(commits.stage((partition, advance.from), hour, vec![text.into()]).await?);
        }
        commits.land(&advances, &files, &SourceCoverage::default()).await?;
    }
}

async fn landed(store: &dyn ObjectStore, folder: &str) -> Vec<String> {
    let mut records = Vec::new();
    for file in store.list(Some(&folder.into())).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = store.get(&file.location).await.unwrap().bytes().await.unwrap();
        records.extend(str::from_utf8(&bytes).unwrap().split_whitespace().map(String::from));
    }
    records.sort();
    records
}

#[tokio::test]
async fn every_record_lands_once() {
    for seed in 0..3 {
        let (mut random, memory) = (fastrand::Rng::with_seed(seed), Arc::new(InMemory::new()));
        // Each call then stops once, before it takes effect.
        let pause = Duration::from_micros(1);
        let pauses = ThrottleConfig {
            wait_put_per_call: pause,
            wait_get_per_call: pause,
            wait_delete_per_call: pause,
            wait_list_per_call: pause,
            ..ThrottleConfig::default()
        };
        let slow = Arc::new(ThrottledStore::new(Arc::clone(&memory), pauses));
        let start = |random: &mut fastrand::Rng| Box::pin(land_some(slow.clone(), random.fork()));
        let mut archivers = [(); 3].map(|()| start(&mut random));
        let all: Vec<_> =
            (0..2).flat_map(|number| (0..RECORDS).map(move |offset| format!("{number}:{offset:02}"))).collect();
        loop {
            let records = landed(&*memory, "event_date=1970-01-01").await;
            assert!(records.is_sorted_by(|one, next| one < next), "seed {seed} landed a record twice: {records:?}");
            if records == all {
                break;
            }
            let count = memory.list(Some(&COMMITS.into())).count().await;
            assert!(count < 300, "seed {seed} lost a record: {records:?}");
            for archiver in &mut archivers {
                match random.u8(..100) {
                    0..3 => *archiver = start(&mut random),
                    3..30 => {}
                    _ => {
                        if let Poll::Ready(ended) = archiver.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                            panic!("seed {seed}: {ended:?}");
                        }
                    }
                }
            }
            tokio::time::sleep(pause).await;
        }
    }
}
