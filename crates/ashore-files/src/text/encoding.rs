//! Decodes text to UTF-8. `chardetng` detects an encoding that is not declared, and `encoding_rs` decodes.

use std::io::Read;

use ashore_core::{Error, Result};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::Text;

/// The byte that is written before the escapes of undecodable bytes. It is invalid in UTF-8, so its record is refused
/// like any other record that is not UTF-8.
const MALFORMED: u8 = 0xff;

/// How many bytes of non-UTF-8 text the detector is given.
const SAMPLE_BYTES: usize = 1 << 20;

/// The encoding that a text's first bytes or the user declare, with the length of its byte-order mark.
pub fn declared(start: &[u8], chosen: Option<&'static Encoding>) -> Option<(&'static Encoding, usize)> {
    // Only UTF-16 has zeros in these positions.
    let wide = match start {
        [1..=255, 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0, 1..=255, 0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    };
    Encoding::for_bom(start).or(chosen.or(wide).map(|encoding| (encoding, 0)))
}

pub fn write_escaped(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|byte| format!("\\x{byte:02X}").into_bytes()));
}

pub struct Decoder {
    inner: encoding_rs::Decoder,
    /// The last few bytes of the previous input, in which a malformed character may begin.
    earlier: Vec<u8>,
}

impl Decoder {
    pub fn new(encoding: &'static Encoding) -> Self {
        Self { inner: encoding.new_decoder_without_bom_handling(), earlier: Vec::new() }
    }

    pub fn encoding(&self) -> &'static Encoding {
        self.inner.encoding()
    }

    /// Decodes `bytes[from..]` in place. UTF-8 stays as it is, and is checked record by record.
    pub fn decode(&mut self, bytes: &mut Vec<u8>, from: usize, is_last: bool) {
        if self.encoding() == UTF_8 {
            return;
        }
        let mut at = self.earlier.len();
        let mut piece = [0; 16 << 10];
        let mut raw = std::mem::take(&mut self.earlier);
        raw.extend(bytes.drain(from..));
        loop {
            let (result, read, written) =
                self.inner.decode_to_utf8_without_replacement(&raw[at..], &mut piece, is_last);
            bytes.extend_from_slice(&piece[..written]);
            at += read;
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(length, after) => {
                    let end = at.saturating_sub(after.into());
                    bytes.push(MALFORMED);
                    write_escaped(&raw[end.saturating_sub(length.into())..end], bytes);
                }
            }
        }
        self.earlier = raw.split_off(raw.len().saturating_sub(8));
    }
}

/// Counts of a text's fields that are not ASCII.
struct ByteCounts {
    /// For the fields that are valid UTF-8, and for the others: the line of the first one, and how many there are.
    utf8: Option<(u64, usize)>,
    other: Option<(u64, usize)>,
    /// The first lines that are not valid UTF-8.
    sample: Vec<u8>,
}

impl ByteCounts {
    fn of(text: &Text) -> Result<Self> {
        let content = &text.content;
        let mut counts = Self { utf8: None, other: None, sample: Vec::new() };
        let failed = |error| text.compression.failed(content, &error);
        let mut reader = text.compression.reader(content.reader(0).take(content.len)).map_err(failed)?;
        let mut bytes = Vec::new();
        let mut line = 1;
        loop {
            let is_last = reader.by_ref().take(256 << 10).read_to_end(&mut bytes).map_err(failed)? == 0;
            // No encoding has a byte as low as a space or a quote inside a character.
            let end =
                bytes.iter().rposition(|byte| *byte <= b'"').filter(|_| !is_last).map_or(bytes.len(), |at| at + 1);
            for piece in bytes[..end].split_inclusive(|byte| *byte == b'\n') {
                if !piece.is_ascii() {
                    counts.add(piece, line);
                }
                line += u64::from(piece.ends_with(b"\n"));
            }
            bytes.drain(..end);
            if is_last {
                return Ok(counts);
            }
        }
    }

    fn add(&mut self, piece: &[u8], line: u64) {
        for field in piece.split(|byte| b",;\t|\r".contains(byte)).filter(|field| !field.is_ascii()) {
            let counter = if std::str::from_utf8(field).is_ok() { &mut self.utf8 } else { &mut self.other };
            counter.get_or_insert((line, 0)).1 += 1;
        }
        if self.sample.len() < SAMPLE_BYTES && std::str::from_utf8(piece).is_err() {
            self.sample.extend_from_slice(piece);
        }
    }
}

/// Detects the encoding of a text that declares none, and whose first non-ASCII bytes are not UTF-8.
pub fn detect_encoding(text: &Text) -> Result<&'static Encoding> {
    let ByteCounts { utf8, other, sample } = ByteCounts::of(text)?;
    let Some((line, _)) = other.filter(|(_, fields)| utf8.is_none_or(|(_, valid)| valid < *fields)) else {
        // It is UTF-8, perhaps with some bad rows.
        return Ok(UTF_8);
    };
    let remembered =
        text.memory.lock().detected.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, false);
    // The ledger has an encoding other than Windows-1252 only if the user has named it.
    let named = remembered.filter(|encoding| *encoding != WINDOWS_1252);
    let verdict = named.unwrap_or_else(|| detector.guess(None, Utf8Detection::Deny));
    let refuse = |what: &str| {
        let likely = if verdict == WINDOWS_1252 { String::new() } else { format!(", which may be {}", verdict.name()) };
        Error::input(format!("{}, line {line}: the text is not UTF-8{what}", text.content.label))
            .with_hint(format!("set `encoding` (--encoding) to the file's{likely}, if all of the source's files have that; or save it as UTF-8"))
    };
    // In a multi-byte encoding, short fields can be valid UTF-8 by chance.
    if let Some((other_line, _)) = utf8.filter(|_| verdict.is_single_byte()) {
        return Err(refuse(&format!(", and that on line {other_line} is")));
    } else if let Some(named) = named {
        return Ok(named);
    }
    let [western, judged] = [WINDOWS_1252, verdict].map(|encoding| encoding.decode_without_bom_handling(&sample).0);
    // The detector reads `£5` as `Ł5`. The ledger's encoding overrules the detector for a symbol, but not for a letter:
    // `Dvořák` must not become `Dvoøák`.
    let agree = |((own, judged), next): ((char, char), char)| {
        let may_be_letter = own.is_alphanumeric() || (judged.is_alphabetic() && next.is_alphabetic());
        let is_settled = own == judged || (remembered.is_some() && !may_be_letter);
        own.is_ascii() || (is_settled && !own.is_control())
    };
    if !western.chars().zip(judged.chars()).zip(western.chars().skip(1).chain([' '])).all(agree)
        || !verdict.is_single_byte()
    {
        return Err(refuse(", and does not look like Windows-1252"));
    }
    text.memory.lock().detected.encoding = Some(WINDOWS_1252.name().to_owned());
    Ok(WINDOWS_1252)
}

#[cfg(test)]
mod tests {
    use ashore_core::model::{ColumnNames, Files};
    use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251};

    use super::*;
    use crate::compression::Compression;
    use crate::content::Content;
    use crate::settings::Settings;

    /// The encoding, or the error's hint.
    fn verdict(bytes: &[u8], remembered: Option<&str>) -> Result<&'static str, String> {
        let settings = Settings::new(&Files::new("x"), ColumnNames::Lower.into(), false).unwrap();
        settings.memory.lock().detected.encoding = remembered.map(str::to_owned);
        let text = Text::new(Content::spool(bytes, "x").unwrap(), Compression::None, &settings);
        detect_encoding(&text).map(Encoding::name).map_err(|error| error.hint().unwrap().to_owned())
    }

    #[test]
    fn western_text_is_read_and_any_other_verdict_is_named() {
        for text in ["Größe", "„groß“ 5 €", "«\u{a0}créé\u{a0}» à Paris", "São João", "café"] {
            let line = format!("1,{text}\n");
            assert_eq!(verdict(&WINDOWS_1252.encode(&line).0, None), Ok("windows-1252"), "{text}");
        }
        for (encoding, text) in
            [(WINDOWS_1251, "Москва\n"), (GBK, "北京市朝阳区\n"), (SHIFT_JIS, "テスト\n"), (WINDOWS_1250, "Dvořák\n")]
        {
            for remembered in [None, Some("windows-1252")] {
                assert!(verdict(&encoding.encode(text).0, remembered).unwrap_err().contains(encoding.name()), "{text}");
            }
            assert_eq!(verdict(&encoding.encode(text).0, Some(encoding.name())), Ok(encoding.name()));
        }
        assert!(verdict(b"\xa3ukasz Nowak\n", Some("windows-1252")).is_err());
        assert_eq!(verdict(b"\xa35.20\n", Some("windows-1252")), Ok("windows-1252"));
    }

    #[test]
    fn a_mix_of_two_encodings_is_never_decoded_as_one() {
        let (western, utf8) = (&b"caf\xe9,"[..], "café,".as_bytes());
        assert_eq!(verdict(&[western, utf8].concat(), None), Ok("UTF-8"));
        assert!(verdict(&[western, western, utf8].concat(), Some("windows-1252")).is_err());
    }

    #[test]
    fn a_character_may_be_cut_anywhere_and_a_malformed_one_keeps_its_bytes() {
        let bytes: Vec<_> = "a😀".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for (pieces, expected) in
            [([&bytes[..3], &bytes[3..]], "a😀".as_bytes()), ([&bytes[..3], &bytes[3..4]], b"a\xff\\xD8\\x3D")]
        {
            let (mut decoder, mut text) = (Decoder::new(UTF_16BE), Vec::new());
            for (at, piece) in pieces.into_iter().enumerate() {
                let from = text.len();
                text.extend_from_slice(piece);
                decoder.decode(&mut text, from, at == 1);
            }
            assert_eq!(text, expected);
        }
    }
}
