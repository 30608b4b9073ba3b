//! Rows of texts under named columns, as in a CSV file.

use super::scalar::utf8;
use super::{Found, Offers, Want};
use crate::value::Value;
use crate::wire::Malformed;

/// The columns that paths lead to or into.
#[derive(Debug)]
pub struct Header(Vec<(usize, String, Want)>);

impl Header {
    /// A key that no column has to the letter takes one that differs only in case, spaces and punctuation.
    pub fn new(names: &[String], want: &Want) -> Result<Self, String> {
        let mut columns = Vec::new();
        for (key, want) in want.passes().into_iter().flatten() {
            let is_exact = names.iter().any(|name| name == key);
            let fits = |name: &str| if is_exact { name == key } else { is_like(name, key) };
            let mut fitting = (0..names.len()).filter(|column| fits(&names[*column]));
            columns.extend(fitting.next().map(|column| (column, key.to_owned(), want.clone())));
            if fitting.next().is_some() {
                return Err(format!("two columns are called `{key}`: rename or remove one"));
            }
        }
        Ok(Self(columns))
    }

    /// Each column that is read, with the key that names it.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.iter().map(|(column, key, _)| (*column, key.as_str()))
    }

    pub fn offer(&self, offers: &mut Offers) {
        self.0.iter().for_each(|(.., want)| offers.anything(want));
    }

    #[inline]
    pub fn read<'a>(&self, cell: impl Fn(usize) -> &'a [u8], found: &mut Found<'a>) -> Result<(), Malformed> {
        found.start_record();
        for (column, _, want) in &self.0 {
            let (text, value) = (cell(*column), utf8(cell(*column))?);
            if want.goes_on() {
                found.look_into(want, text, true)?;
            }
            found.set(want, value);
        }
        Ok(())
    }
}

fn is_like(name: &str, key: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(key).next().is_some() && letters(name).eq(letters(key))
}

/// Columns that have one text for all the rows of a file. They fill what a row leaves empty.
#[derive(Debug, Default)]
pub struct Constants(Vec<(usize, String)>);

impl Constants {
    pub fn new(columns: &[(String, String)], want: &Want, offers: &mut Offers) -> Self {
        let slots = columns.iter().filter_map(|(name, text)| {
            let want = want.key(name)?;
            offers.scalar(want);
            Some((want.slot?, text.clone()))
        });
        Self(slots.collect())
    }

    #[inline(always)]
    pub fn fill<'a>(&'a self, found: &mut Found<'a>) {
        for (slot, text) in &self.0 {
            if !found.slots[*slot].is_some() {
                found.slots[*slot] = Value::from_text(text.as_bytes());
            }
        }
    }
}
