//! What a block says about itself, so that a worker with other definitions can read it.

use super::Provenance;
use crate::config::definitions::Inputs;
use crate::config::{FieldId, Plan};
use crate::feature::View;
use crate::time::{Millis, SECOND};
use crate::wire::{Input, Malformed, Output};

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub view: String,
    pub key: Vec<String>,
    /// Every type that the writer kept for the view, whether or not this block has any.
    pub strands: Vec<Strand>,
    /// A suffix that the first release neither wrote nor reads.
    pub provenance: Option<Provenance>,
}

/// How one type of event is carried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strand {
    /// `None` for all the types that no other strand names. Each such event carries its type.
    pub event_type: Option<String>,
    /// Whether sampling may have left events out.
    pub is_sampled: bool,
    /// The writer dropped events older than this, which is in whole seconds.
    pub lifetime: Millis,
    pub fields: Vec<String>,
}

impl Layout {
    pub fn of(plan: &Plan, view: &View) -> Self {
        let names = |fields: &[FieldId]| fields.iter().map(|field| plan.fields[*field].clone()).collect();
        let sampled = plan.sampling.iter().filter(|(_, schedule)| schedule.drops_any());
        let sampled: Vec<_> = sampled.filter_map(|(name, _)| view.kind_of(name.as_bytes())).collect();
        let strands = view.kinds.iter().enumerate().map(|(index, kind)| Strand {
            event_type: kind.event_type.clone(),
            is_sampled: !kind.exact && sampled.contains(&index),
            lifetime: kind.lifetime / SECOND * SECOND,
            fields: names(&kind.fields),
        });
        Self { view: view.name.clone(), key: names(&view.key), strands: strands.collect(), provenance: None }
    }

    pub fn with_provenance(self, inputs: &Inputs) -> Self {
        Self { provenance: Some(Provenance::new(inputs, &self)), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let put_names =
            |out: &mut Vec<u8>, names: &[String]| out.put_list(names, |out, name| out.put_bytes(name.as_bytes()));
        let mut out = Vec::new();
        out.put_bytes(self.view.as_bytes());
        put_names(&mut out, &self.key);
        out.put_list(&self.strands, |out, strand| {
            out.put_bytes(strand.event_type.as_deref().unwrap_or("").as_bytes());
            out.push(strand.is_sampled.into());
            out.put_fixed::<4>((strand.lifetime / SECOND) as u64);
            put_names(out, &strand.fields);
        });
        self.provenance.iter().for_each(|provenance| provenance.write(&mut out));
        out
    }

    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let name = |input: &mut Input<'_>| input.string().map(str::to_owned);
        let mut input = Input(bytes);
        Ok(Self {
            view: name(&mut input)?,
            key: input.list(name)?,
            strands: input.list(|input| {
                Ok(Strand {
                    event_type: Some(name(input)?).filter(|name| !name.is_empty()),
                    is_sampled: input.byte()? != 0,
                    lifetime: input.fixed::<4>()? as Millis * SECOND,
                    fields: input.list(name)?,
                })
            })?,
            provenance: if input.is_empty() { None } else { Some(Provenance::read(&mut input)?) },
        })
    }
}
