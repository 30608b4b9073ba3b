//! Avro's container files. Their records are read by the plan that reads records from Kafka.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::{AvroResult, Codec};
use serde_json::Value as Json;

use super::{Batch, Next, Piece, Pieces, Reading, unfit};
use crate::decode::avro::Writer;
use crate::decode::{Decoder, Found, Offers, Schema};
use crate::wire::{Input, Malformed};

const LARGEST_BLOCK: u64 = 512 << 20;
const DAMAGED: &str = "it is cut off or damaged";

/// What a file's header says.
struct Container {
    schema: String,
    decoder: Decoder,
    codec: Codec,
}

/// Records end to end.
pub struct Blocks {
    container: Arc<Container>,
    bytes: Vec<u8>,
    rows: std::ops::Range<u64>,
}

struct Stream(BufReader<Box<dyn Read + Send>>);

impl Stream {
    fn long(&mut self) -> anyhow::Result<i64> {
        let mut bytes = Vec::new();
        while bytes.len() < 10 && bytes.last().is_none_or(|last| *last >= 0x80) {
            bytes.extend(self.exactly(1)?);
        }
        Input(&bytes).signed().context(DAMAGED)
    }

    fn exactly(&mut self, length: u64) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        ensure!((&mut self.0).take(length).read_to_end(&mut bytes)? as u64 == length, DAMAGED);
        Ok(bytes)
    }

    fn sized(&mut self) -> anyhow::Result<Vec<u8>> {
        let length = u64::try_from(self.long()?).ok().filter(|length| *length <= LARGEST_BLOCK);
        self.exactly(length.with_context(|| format!("it is damaged, or has a block of over {LARGEST_BLOCK} bytes"))?)
    }

    fn metadata(&mut self) -> anyhow::Result<HashMap<Vec<u8>, Vec<u8>>> {
        let mut entries = HashMap::new();
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(entries),
                ..0 => _ = self.long()?,
                1.. => {}
            }
            for _ in 0..count.unsigned_abs() {
                entries.insert(self.sized()?, self.sized()?);
            }
        }
    }
}

pub(super) fn pieces(stream: Box<dyn Read + Send>, reading: &Reading) -> anyhow::Result<Pieces> {
    let mut stream = Stream(BufReader::new(stream));
    ensure!(stream.exactly(4).is_ok_and(|magic| magic == b"Obj\x01"), "it does not start as an Avro file does");
    let (metadata, marker) = (stream.metadata()?, stream.exactly(16)?);
    let entry = |name: &str| metadata.get(name.as_bytes()).map(|text| String::from_utf8_lossy(text).into_owned());
    let (schema, codec) = (entry("avro.schema").context(DAMAGED)?, entry("avro.codec").unwrap_or("null".into()));
    let codec =
        codec.parse().map_err(|_| anyhow!("its codec is {codec:?}: write it with deflate, snappy or zstandard"))?;
    let decoder = Schema::avro(&schema, &[]).and_then(|schema| Decoder::compile(&schema, &reading.want));
    let decoder = decoder.map_err(|cause| anyhow!("its schema cannot be used: {cause}"))?;
    let (container, size, mut next_row) =
        (Arc::new(Container { schema, decoder, codec }), reading.batch_bytes / 4, 1u64);
    let mut next = move || -> anyhow::Result<Option<Piece>> {
        let (first_row, mut blocks, mut taken) = (next_row, Vec::new(), 0);
        while taken < size && !stream.0.fill_buf()?.is_empty() {
            let mut block = || {
                let (count, block) = (u64::try_from(stream.long()?).context(DAMAGED)?, stream.sized()?);
                ensure!(stream.exactly(16)? == marker, DAMAGED);
                Ok((next_row.checked_add(count).context(DAMAGED)?, block))
            };
            let (end, block) = block().with_context(|| format!("at row {next_row}"))?;
            (next_row, taken) = (end, taken + block.len() + marker.len());
            blocks.push(block);
        }
        let (container, rows) = (Arc::clone(&container), first_row..next_row);
        let piece = move |blocks| Box::new(std::iter::once_with(|| unpack(container, blocks, rows))) as Piece;
        Ok(Some(blocks).filter(|blocks| !blocks.is_empty()).map(piece))
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}

fn unpack(container: Arc<Container>, blocks: Vec<Vec<u8>>, rows: std::ops::Range<u64>) -> anyhow::Result<Batch> {
    let (mut bytes, damaged) = (Vec::new(), || format!("it is damaged at or after row {}", rows.start));
    for mut block in blocks {
        container.codec.decompress(&mut block).with_context(damaged)?;
        bytes.append(&mut block);
        ensure!(bytes.len() as u64 <= LARGEST_BLOCK, "its blocks unpack to over {LARGEST_BLOCK} bytes");
    }
    // Records that take no bytes could be counted in billions.
    ensure!(rows.end - rows.start <= (bytes.len() as u64).max(1 << 10), damaged());
    Ok(Batch::Avro(Blocks { container, bytes, rows }))
}

impl Blocks {
    /// Visits each record with all its fields, as JSON if it can be that.
    pub fn each_tree(&self, mut visit: impl FnMut(AvroResult<Json>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let schema = Writer::parse(&self.container.schema, &[]).map_err(anyhow::Error::msg)?;
        let (reader, mut bytes) = (GenericDatumReader::builder(schema.root()).build()?, &self.bytes[..]);
        let mut read = |row| reader.read_value(&mut bytes).with_context(|| format!("at row {row}"));
        self.rows.clone().try_for_each(|row| visit(Json::try_from(read(row)?)))
    }

    pub(super) fn rows(&self, offers: &mut Offers) -> AvroRows<'_> {
        let decoder = &self.container.decoder;
        offers.include(&decoder.offers);
        AvroRows { decoder, rest: &self.bytes, rows: self.rows.clone(), fault: None }
    }
}

pub(super) struct AvroRows<'d> {
    decoder: &'d Decoder,
    rest: &'d [u8],
    rows: std::ops::Range<u64>,
    /// Nothing says where the record after a broken one starts.
    fault: Option<(u64, Malformed)>,
}

impl<'d> AvroRows<'d> {
    pub fn next<'a>(&mut self, found: &mut Found<'a>) -> Next
    where
        'd: 'a,
    {
        let row = self.rows.next().filter(|_| self.fault.is_none())?;
        match self.decoder.decode_first(self.rest, found) {
            Ok(length) => self.rest = &self.rest[length..],
            Err(fault) => self.fault = Some((row, fault)),
        }
        self.fault.is_none().then_some((row, Ok(())))
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let left_over = (!self.rest.is_empty()).then_some((self.rows.end - 1, Malformed::Trailing));
        let broken = |(row, fault)| Err(anyhow!("nothing can be read past row {row}: {}", unfit(fault).detail));
        self.fault.or(left_over).map_or(Ok(()), broken)
    }
}
