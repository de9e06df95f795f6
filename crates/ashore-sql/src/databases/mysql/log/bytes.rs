//! Takes the binary log's fields off the front of a slice. Each method gives `None` if too few bytes are left.

#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn little(&mut self, count: usize) -> Option<u64> {
        Some(self.take(count)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    pub fn big(&mut self, count: usize) -> Option<u64> {
        Some(self.take(count)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// As `little`, with the highest bit as the sign.
    pub fn signed(&mut self, count: usize) -> Option<i64> {
        let spare = 64 - 8 * count as u32;
        Some((self.little(count)? << spare).cast_signed() >> spare)
    }

    /// The bytes that follow their length, which has `width` bytes.
    pub fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.little(width)?;
        self.take(length as usize)
    }

    /// An integer in the protocol's encoding of lengths.
    pub fn length(&mut self) -> Option<usize> {
        let number = match self.little(1)? {
            252 => self.little(2)?,
            253 => self.little(3)?,
            254 => self.little(8)?,
            short => short,
        };
        number.try_into().ok()
    }
}

/// Whether a bitmap has this bit.
pub fn is_set(bitmap: &[u8], at: usize) -> bool {
    bitmap.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}
