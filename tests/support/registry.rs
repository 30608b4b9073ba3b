//! A real schema registry, and a gate that can refuse in its name.

use std::{
    net::{TcpListener, TcpStream},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use anyhow::{Context, Result, ensure};
use apache_avro::{Schema, types::Value as Avro, writer::datum::GenericDatumWriter};
use serde_json::{Value, json};

use super::{
    eventually, http,
    process::{Port, Process, launcher, tethered},
};

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

pub struct Registry {
    _process: Process,
    pub port: Port,
    pub url: String,
}

impl Registry {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Registry> = LazyLock::new(|| {
            let port = Port::reserve();
            let mut command = tethered(launcher("registry"));
            command.arg(port.number.to_string());
            let mut process = Process::start("registry", command);
            let url = format!("http://{}/apis/ccompat/v6", port.address());
            eventually(|| {
                process.assert_running();
                ensure!(http::get(&format!("{url}/subjects"))?.0 == 200);
                Ok(())
            });
            let registry = Registry { _process: process, port, url };
            // Its first registration makes tables, and fails any other that comes meanwhile.
            registry.writer(&json!("string"));
            registry
        });
        &SHARED
    }

    pub fn forward(&self, request: &http::Request) -> Result<(u16, String)> {
        let url = format!("{}{}", self.url, request.path);
        if request.body.is_empty() {
            http::get(&url)
        } else {
            Ok((200, http::post(&url, CONTENT_TYPE, &request.body)?))
        }
    }

    /// Registers an Avro schema under a subject of its own.
    pub fn writer(&self, schema: &Value) -> Writer {
        let url = format!("{}/subjects/s{}/versions", self.url, fastrand::u64(..));
        let id = eventually(|| {
            let reply = http::post(&url, CONTENT_TYPE, &json!({ "schema": schema.to_string() }).to_string())?;
            serde_json::from_str::<Value>(&reply)?["id"].as_u64().context(reply)
        });
        let schema = Box::leak(Box::new(Schema::parse_str(&schema.to_string()).unwrap()));
        Writer { id: id as u32, datum: GenericDatumWriter::builder(schema).build().unwrap() }
    }
}

/// Encodes and frames records of one registered schema.
pub struct Writer {
    id: u32,
    datum: GenericDatumWriter<'static>,
}

impl Writer {
    pub fn frame(&self, fields: Vec<(String, Avro)>) -> Vec<u8> {
        let mut bytes = [&[0][..], &self.id.to_be_bytes()].concat();
        self.datum.write_value(&mut bytes, Avro::Record(fields)).unwrap();
        bytes
    }
}

/// Stands between a worker and the shared registry.
pub struct Gate {
    pub url: String,
    /// The status to refuse with; 0 lets requests through.
    refusal: AtomicU16,
    refused: AtomicUsize,
    /// It opens when it has refused so many.
    most: AtomicUsize,
}

impl Gate {
    pub fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let gate = Arc::new(Self { url, refusal: 0.into(), refused: 0.into(), most: usize::MAX.into() });
        let serving = gate.clone();
        // A client that hangs up is its own concern.
        thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(serving.answer(client))));
        gate
    }

    pub fn refuse(&self, status: u16) {
        self.refusal.store(status, SeqCst);
    }

    pub fn refuse_next(&self, status: u16, count: usize) {
        self.most.store(self.refused() + count, SeqCst);
        self.refuse(status);
    }

    pub fn open(&self) {
        self.refusal.store(0, SeqCst);
    }

    pub fn refused(&self) -> usize {
        self.refused.load(SeqCst)
    }

    fn answer(&self, client: TcpStream) -> Result<()> {
        http::answer(client, |request| match self.refusal.load(SeqCst) {
            0 => Registry::shared().forward(request),
            status => {
                if self.refused.fetch_add(1, SeqCst) + 1 == self.most.load(SeqCst) {
                    self.open();
                }
                Ok((status, json!({ "error_code": u32::from(status) * 100 + 1, "message": "refused" }).to_string()))
            }
        })
    }
}
