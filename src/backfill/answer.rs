//! Rows on their way from the order of keys to the order of the output. An answer is a subject, and then a row.

use std::ops::Range;

use super::spool::Bins;
use crate::feature::{Cell, Cells, Datum};
use crate::wire::{Input, Malformed, Output};

const ABSENT: u8 = 0;
const INTEGER: u8 = 1;
const NUMBER: u8 = 2;
const TEXT: u8 = 3;
const LIST: u8 = 4;
const MAP: u8 = 5;
/// Most sums are 0 and most counts are small, so these take one byte.
const ZERO: u8 = 6;
const SMALL_INTEGERS: u8 = 128;

#[inline]
pub fn put_row<'a>(out: &mut Vec<u8>, row: impl Iterator<Item = Datum<'a>>) {
    row.for_each(|datum| put(out, datum));
}

#[inline(always)]
fn put(out: &mut Vec<u8>, datum: Datum<'_>) {
    match datum.cell {
        Cell::Absent => out.push(ABSENT),
        Cell::Integer(number @ 0..128) => out.push(SMALL_INTEGERS + number as u8),
        Cell::Number(number) if number.to_bits() == 0 => out.push(ZERO),
        Cell::Integer(number) => {
            out.push(INTEGER);
            out.put_signed(number);
        }
        Cell::Number(number) => {
            out.push(NUMBER);
            out.put_fixed::<8>(number.to_bits());
        }
        Cell::Text(..) => {
            out.push(TEXT);
            out.put_bytes(datum.bytes());
        }
        Cell::List(..) => {
            out.push(LIST);
            out.put_unsigned(datum.elements().len() as u64);
            datum.elements().for_each(|element| out.put_bytes(element.bytes()));
        }
        Cell::Map(..) => put_map(out, datum),
    }
}

fn put_map(out: &mut Vec<u8>, map: Datum<'_>) {
    out.push(MAP);
    out.put_unsigned(map.entries().len() as u64);
    for (name, value) in map.entries() {
        out.put_bytes(name.bytes());
        put(out, value);
    }
}

/// Appends the row's cells to `row`, and their texts to `cells`.
#[inline]
pub fn read_row(bytes: &[u8], row: &mut Vec<Cell>, cells: &mut Cells) -> Result<(), Malformed> {
    let mut input = Input(bytes);
    while !input.is_empty() {
        row.push(read(&mut input, cells)?);
    }
    Ok(())
}

#[inline(always)]
fn read(input: &mut Input<'_>, cells: &mut Cells) -> Result<Cell, Malformed> {
    Ok(match input.byte()? {
        small @ SMALL_INTEGERS.. => Cell::Integer((small - SMALL_INTEGERS).into()),
        ZERO => Cell::Number(0.0),
        ABSENT => Cell::Absent,
        INTEGER => Cell::Integer(input.signed()?),
        NUMBER => Cell::Number(f64::from_bits(input.fixed::<8>()?)),
        TEXT => cells.text(input.bytes()?),
        LIST => cells.list((0..input.count()?).map_while(|_| input.bytes().ok())),
        _ => read_map(input, cells)?,
    })
}

fn read_map(input: &mut Input<'_>, cells: &mut Cells) -> Result<Cell, Malformed> {
    let entries = input.list(|input| Ok((input.bytes()?, read(input, cells)?)))?;
    Ok(cells.map(entries.into_iter(), |cell, _| cell))
}

/// Takes these bins into `bytes`, and returns the subject and the row of each answer.
pub fn take<'b>(bins: &Bins, range: Range<usize>, bytes: &'b mut Vec<u8>) -> anyhow::Result<Vec<[&'b [u8]; 2]>> {
    bytes.clear();
    range.flat_map(|bin| bins.take(bin)).try_for_each(|chunk| chunk.append_to(bytes))?;
    let (mut input, mut answers) = (Input(bytes), Vec::new());
    while !input.is_empty() {
        answers.push([input.bytes()?, input.bytes()?]);
    }
    Ok(answers)
}
