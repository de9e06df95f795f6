//! Reads the schema depth and the page sizes from Parquet's Thrift metadata. Both are needed before the Parquet decoder
//! can safely be given the file.

use super::{take_integer, take_varint};

// The types of Thrift's compact protocol.
const I32: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// A callback that gets a field's id and type. It returns true if it has read the value, false to have the value
/// skipped, and `None` to stop.
type ReadField<'a> = &'a mut dyn FnMut(&mut &[u8], i64, u8) -> Option<bool>;

/// Reads the fields of a struct.
fn fields(bytes: &mut &[u8], depth: u8, read: ReadField<'_>) -> Option<()> {
    let mut id = 0i64;
    loop {
        let head = *bytes.split_off_first()?;
        let ty = head & 0x0f;
        if ty == 0 {
            return Some(());
        }
        id = if head >> 4 == 0 { take_integer(bytes)? } else { id.saturating_add((head >> 4).into()) };
        // A boolean field has its value in its type.
        if ty > 2 && !read(bytes, id, ty)? {
            skip(bytes, ty, depth)?;
        }
    }
}

/// The length of a list, and the type of its items.
fn list(bytes: &mut &[u8]) -> Option<(u64, u8)> {
    let head = *bytes.split_off_first()?;
    Some((if head >> 4 == 15 { take_varint(bytes)? } else { (head >> 4).into() }, head & 0x0f))
}

fn skip(bytes: &mut &[u8], ty: u8, depth: u8) -> Option<()> {
    let depth = depth.checked_add(1)?;
    let length = match ty {
        1..=3 => 1,
        4..=6 => return take_varint(bytes).map(drop),
        7 => 8,
        8 => take_varint(bytes)?.try_into().ok()?,
        LIST | 10 => {
            let (length, ty) = list(bytes)?;
            return (0..length).try_for_each(|_| skip(bytes, ty, depth));
        }
        STRUCT => return fields(bytes, depth, &mut |_, _, _| Some(false)),
        _ => return None,
    };
    bytes.split_off(..length).map(drop)
}

/// The nesting depth of the groups in a footer's schema, as far as the footer can be read. The Parquet decoder recurses
/// once for each level.
pub fn schema_depth(mut footer: &[u8]) -> usize {
    // How many children of each open group are still to come.
    let mut open = Vec::<i64>::new();
    let mut deepest = 0;
    fields(&mut footer, 0, &mut |bytes, id, ty| {
        if (id, ty) != (2, LIST) {
            return Some(false);
        }
        for _ in 0..list(bytes)?.0 {
            let children = integer_at(bytes, &[5])?.unwrap_or(0);
            if let Some(left) = open.last_mut() {
                *left -= 1;
            }
            if children > 0 {
                open.push(children);
                deepest = deepest.max(open.len());
            }
            while open.pop_if(|left| *left == 0).is_some() {}
        }
        // The rest of the footer is not needed.
        None
    });
    deepest
}

/// Reads a struct, and returns the integer at this path of field ids. `Some(None)` if there is no such field, and
/// `None` if the struct is malformed.
fn integer_at(bytes: &mut &[u8], ids: &[i64]) -> Option<Option<i64>> {
    let mut found = None;
    fields(bytes, 0, &mut |bytes, id, ty| {
        match (ids, ty) {
            ([own], I32) if *own == id => found = Some(take_integer(bytes)?),
            ([own, inner @ ..], STRUCT) if *own == id => found = integer_at(bytes, inner)?,
            _ => return Some(false),
        }
        Some(true)
    })?;
    Some(found)
}

pub struct Page {
    /// The page's length in the file, with its header.
    pub stored: u64,
    pub unpacked: u64,
    /// The number of values. Zero for a dictionary page.
    pub values: u64,
}

/// The page whose header these bytes start with.
pub fn page(bytes: &[u8]) -> Option<Page> {
    let mut rest = bytes;
    let body = u64::try_from(integer_at(&mut rest, &[3])??).ok()?;
    let number = |ids: &[i64]| u64::try_from(integer_at(&mut &bytes[..], ids)??).ok();
    let values = number(&[5, 1]).or_else(|| number(&[8, 1])).unwrap_or(0);
    Some(Page { stored: (bytes.len() - rest.len()) as u64 + body, unpacked: number(&[2])?, values })
}
