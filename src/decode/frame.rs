//! How a record names its schema.

use std::fmt;

use apache_avro::Uuid;
use smallvec::SmallVec;

/// Where newer clients put the frame, leaving the value bare.
pub const FRAME_HEADER: &str = "__value_schema_id";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid(Uuid),
    /// Names a file in a folder of descriptors.
    Version(SmallVec<[u8; 64]>),
}

impl SchemaId {
    /// From the value of [`FRAME_HEADER`]. Protobuf's message indexes follow it.
    pub fn from_header(header: &[u8]) -> Option<(Self, &[u8])> {
        match header {
            [1, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (Self::Guid(Uuid::from_bytes(*guid)), rest)),
            _ => unframe(header).map(|(id, rest)| (Self::Number(id), rest)),
        }
    }

    /// `None` for a name that could lead out of the folder.
    pub fn from_version(name: &[u8]) -> Option<Self> {
        let is_legal = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+:@=".contains(byte);
        ((1..=200).contains(&name.len()) && name.iter().all(is_legal)).then(|| Self::Version(name.into()))
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Guid(guid) => guid.fmt(formatter),
            Self::Version(name) => write!(formatter, "{}.pb", name.escape_ascii()),
        }
    }
}

/// Splits a registry frame into its schema id and its body.
#[inline]
pub fn unframe(record: &[u8]) -> Option<(u32, &[u8])> {
    match record.split_first_chunk()? {
        (&[0, a, b, c, d], body) => Some((u32::from_be_bytes([a, b, c, d]), body)),
        _ => None,
    }
}

/// What a registry-framed record starts with.
pub fn frame(schema_id: u32) -> Vec<u8> {
    [&[0][..], &schema_id.to_be_bytes()].concat()
}
