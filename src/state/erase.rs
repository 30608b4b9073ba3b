//! Erasing a key's events. The hashes of their ids stay, so that no copy counts, whatever time it is stamped with.

use super::class::Entry;
use super::log::Log;
use super::{Form, History, Memory};

impl Memory {
    pub fn erase(&mut self, history: &mut History) {
        self.history_bytes -= history.heap_bytes();
        match &mut history.0 {
            Form::Hot(hot) => hot.empty(&self.view),
            Form::Log(log) => {
                let mut ids = Log::new(log.key()).unwrap_or_default();
                for entry in log.entries().collect::<Vec<_>>().iter().rev() {
                    if let Ok(class) = self.classes.intern(self.classes.kind(entry.class), None, &[]) {
                        ids.insert(&Entry { class, payload: &[], ..*entry });
                    }
                }
                *log = ids;
            }
        }
        self.history_bytes += history.heap_bytes();
    }
}
