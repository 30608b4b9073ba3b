//! Child processes, ports and files, none of which outlives the test binary.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::{TcpListener, UdpSocket},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{LazyLock, mpsc},
    thread,
};

use anyhow::Context;
use tempfile::TempDir;

use super::eventually;

/// A loopback port that no other test, in this process or another, will be given while this lives.
pub struct Port {
    pub number: u16,
    /// Holding the UDP port of the same number is the lock.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        loop {
            // Below the range that outgoing connections take their ports from.
            let address = ("127.0.0.1", fastrand::u16(12_000..32_000));
            if let Ok(lock) = UdpSocket::bind(address)
                && TcpListener::bind(address).is_ok()
            {
                return Self { number: address.1, _lock: lock };
            }
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

/// A new folder, inside one that is removed when the test binary ends, however it ends.
pub fn scratch() -> TempDir {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = TempDir::with_prefix("freshet-test-").unwrap().keep();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", r#"read -r _; sleep 2; rm -rf "$0""#]).arg(&root).process_group(0);
        (root, janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    });
    TempDir::new_in(&ROOT.0).unwrap()
}

pub fn launcher(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/services").join(name)
}

/// A command whose process the kernel kills when the test binary ends. Give it to [`Process::start`].
pub fn tethered(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program).stdin(Stdio::null());
    command
}

/// The tether is to the thread that spawns, and shared servers outlive the thread of the test that starts them.
fn spawn_from_lasting_thread(command: Command) -> Child {
    static SPAWNER: LazyLock<mpsc::Sender<(Command, mpsc::Sender<std::io::Result<Child>>)>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<(Command, mpsc::Sender<_>)>();
        thread::spawn(|| requests.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn()))));
        sender
    });
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).unwrap();
    child.recv().unwrap().expect("setpriv, of util-linux, should be installed")
}

/// Killed when dropped. In a failing test it then prints the end of its output.
pub struct Process {
    child: Child,
    label: String,
    pub folder: TempDir,
}

impl Process {
    pub fn start(label: &str, mut command: Command) -> Self {
        let folder = scratch();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        command.current_dir(&folder).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: spawn_from_lasting_thread(command), label: label.into(), folder }
    }

    /// A file of its working folder, such as `stdout` or `stderr`.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into_owned()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.is_running(), "{} has ended: {}\n{}", self.label, self.child.wait().unwrap(), self.tail());
    }

    /// `name` is such as `TERM` or `STOP`.
    pub fn signal(&mut self, name: &str) {
        self.assert_running();
        assert!(Command::new("kill").args(["-s", name, &self.child.id().to_string()]).status().unwrap().success());
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait()?.with_context(|| format!("{} is still running", self.label)))
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn resident_bytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kibibytes = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<f64>().unwrap() * 1024.0
    }

    fn tail(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(super::from_env("LOG_LINES", 25))..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.label, self.tail());
        }
    }
}
