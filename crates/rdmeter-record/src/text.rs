//! Text as people save it.

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and ends every line with `\n`.
pub fn decode(bytes: impl Into<Vec<u8>>) -> Result<String, String> {
    let bytes = bytes.into();
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.chunks(2).map(|pair| pair.try_into().map_or(0xd800, unit));
        char::decode_utf16(units)
            .collect::<Result<String, _>>()
            .map_err(|_| "it is broken UTF-16: save it as UTF-8".to_owned())
    };
    let text = match bytes[..] {
        [0x1f, 0x8b, ..] => Err("it is compressed: unpack it with gunzip".into()),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            Err("it is UTF-32: save it as UTF-8".into())
        }
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => wide(&bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => wide(&bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|_| "it is not UTF-8: save it as that".into()),
    }?;
    // A large record is not copied for nothing.
    if !text.starts_with('\u{feff}') && !text.contains('\r') {
        return Ok(text);
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A word that a shell takes as it is.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/=@%+".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let wide = |text: &str, unit: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
        };
        for saved in ["a µs\r\n", "\u{feff}a µs\r"] {
            for bytes in
                [saved.into(), wide(saved, u16::to_le_bytes), wide(saved, u16::to_be_bytes)]
            {
                assert_eq!(decode(bytes).unwrap(), "a µs\n");
            }
        }
        assert!(decode(b"a \xb5s").is_err() && decode(b"\xff\xfea").is_err());
    }
}
