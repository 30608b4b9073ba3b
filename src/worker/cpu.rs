//! How much of the CPU that it may use the process has used.
//!
//! Under a quota, a loop that works a fifth of the time may have spent all that it will get, and the Kafka client's
//! threads draw on the same quota. The loop's own busy time shows neither.

use std::path::Path;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::time::Millis;

pub(super) struct CpuMeter {
    system: Option<System>,
    used: u64,
}

impl CpuMeter {
    pub fn new() -> Self {
        let mut meter = Self { system: System::new().ok(), used: 0 };
        meter.share(1);
        meter
    }

    /// Since the call before, which was `span` ago.
    pub fn share(&mut self, span: Millis) -> f64 {
        let (Some(system), Ok(own)) = (&mut self.system, sysinfo::get_current_pid()) else { return 0.0 };
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
        let used = system.process(own).map_or(self.used, |process| process.accumulated_cpu_time());
        // Read each time, since a pod can be resized while it runs.
        let cores =
            quota().unwrap_or_else(|| std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64));
        used.saturating_sub(std::mem::replace(&mut self.used, used)) as f64 / span as f64 / cores
    }
}

/// In cores: the least of the process's cgroups, of either version. Libraries round it to whole ones.
fn quota() -> Option<f64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let quotas = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, files): (_, &[_]) = match controllers {
            "" => ("/sys/fs/cgroup", &["cpu.max"]),
            _ if controllers.split(',').any(|name| name == "cpu") => {
                ("/sys/fs/cgroup/cpu", &["cpu.cfs_quota_us", "cpu.cfs_period_us"])
            }
            _ => return None,
        };
        let of = |group: &Path| {
            let text: String = files
                .iter()
                .filter_map(|file| std::fs::read_to_string(Path::new(root).join(group).join(file)).ok())
                .collect();
            let mut numbers = text.split_whitespace().map(|number| number.parse::<f64>().ok());
            Some(numbers.next()?? / numbers.next()??).filter(|cores| *cores > 0.0)
        };
        Path::new(path).ancestors().filter_map(of).reduce(f64::min)
    });
    quotas.reduce(f64::min)
}
