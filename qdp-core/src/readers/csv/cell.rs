//! What one cell of a text file holds.

/// How spreadsheets, pandas, R, Weka and databases write a missing value.
const MISSING: &[&str] = &["na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "?"];
/// What may part thousands: these in UTF-8, and the no-break space and the apostrophe of Windows' code pages.
const SEPARATORS: &[&str] = &[",", ".", " ", "'", "’", "\u{a0}", "\u{202f}", "\u{2009}"];
const WINDOWS_SEPARATORS: &[&[u8]] = &[b"\xa0", b"\x92"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Missing,
    Bool(bool),
    Integer(i64),
    Real(f64),
    Word,
}

impl Cell {
    #[inline]
    pub fn parse(bytes: &[u8], decimal: u8) -> Self {
        Self::short_number(bytes, decimal).unwrap_or_else(|| Self::parse_any(bytes, decimal))
    }

    /// Most cells are a few digits. Up to 15 are exact as a float, as is their power of ten, so one division rounds
    /// rightly.
    #[inline]
    fn short_number(bytes: &[u8], decimal: u8) -> Option<Self> {
        let (sign, text) = bytes.strip_prefix(b"-").map_or((1, bytes), |rest| (-1, rest));
        text.last().filter(|last| last.is_ascii_digit() && text.len() <= 15)?;
        let (mut digits, mut scale) = (0i64, 0i64);
        for &byte in text {
            match byte {
                b'0'..=b'9' => (digits, scale) = (10 * digits + i64::from(byte - b'0'), 10 * scale),
                _ if byte == decimal && scale == 0 => scale = 1,
                _ => return None,
            }
        }
        Some(if scale == 0 {
            Self::Integer(sign * digits)
        } else {
            Self::Real(sign as f64 * (digits as f64 / scale as f64))
        })
    }

    fn parse_any(bytes: &[u8], decimal: u8) -> Self {
        let ungrouped = |bytes| without_separators(bytes, decimal).map_or(Self::Word, |it| Self::parse(&it, decimal));
        let Ok(text) = std::str::from_utf8(bytes).map(str::trim) else { return ungrouped(bytes.trim_ascii()) };
        if let Ok(integer) = text.parse() {
            return Self::Integer(integer);
        }
        let real = match decimal {
            b'.' => text.parse::<f64>().ok(),
            // Beside decimal commas, a point may part thousands.
            _ if text.contains('.') => None,
            _ => text.replace(char::from(decimal), ".").parse().ok(),
        };
        match real {
            Some(real) if real.is_nan() => Self::Missing,
            Some(real) => Self::Real(real),
            // Some languages' spreadsheets write the typographic minus.
            None if text.starts_with('−') => Self::parse(text.replacen('−', "-", 1).as_bytes(), decimal),
            None if text.is_empty() || MISSING.iter().any(|word| text.eq_ignore_ascii_case(word)) => Self::Missing,
            None if text.eq_ignore_ascii_case("true") => Self::Bool(true),
            None if text.eq_ignore_ascii_case("false") => Self::Bool(false),
            None => ungrouped(text.as_bytes()),
        }
    }

    pub fn value(self) -> Option<f64> {
        match self {
            Self::Integer(value) => Some(value as f64),
            Self::Real(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Bool(_) | Self::Integer(_) | Self::Real(_))
    }
}

/// `1204.25` for a number like `1,204.25`, whose groups are of three digits, or as in India of two before the last.
pub(super) fn without_separators(number: &[u8], decimal: u8) -> Option<Vec<u8>> {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (sign, unsigned) = number.split_at(matches!(number, [b'-' | b'+', ..]).into());
    let lead = Some(digits(unsigned)).filter(|lead| (1..=3).contains(lead) && unsigned[0] != b'0')?;
    let mut marks = SEPARATORS.iter().map(|mark| mark.as_bytes()).chain(WINDOWS_SEPARATORS.iter().copied());
    let mark = marks.find(|mark| unsigned[lead..].starts_with(mark) && *mark != [decimal])?;
    let (mut plain, mut rest, mut sizes) = (number[..sign.len() + lead].to_vec(), &unsigned[lead..], Vec::new());
    while let Some(group) = rest.strip_prefix(mark) {
        let size = Some(digits(group)).filter(|size| matches!(size, 2 | 3))?;
        sizes.push(size);
        plain.extend(&group[..size]);
        rest = &group[size..];
    }
    let are_all = |size: usize| sizes[..sizes.len() - 1].iter().all(|&found| found == size);
    let is_grouped = sizes.last() == Some(&3) && (are_all(3) || are_all(2) && lead < 3 && mark == b",");
    let ends = rest.split_first().is_none_or(|(&first, rest)| first == decimal && digits(rest) == rest.len());
    (is_grouped && ends).then(|| [&plain, rest].concat())
}

pub(super) fn other_mark(decimal: u8) -> u8 {
    if decimal == b'.' { b',' } else { b'.' }
}
