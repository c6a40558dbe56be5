//! What one cell of a text file holds.

/// How spreadsheets, pandas, R, Weka and databases write a missing value.
const MISSING: &[&str] = &["na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "?"];
/// How spreadsheets mark a row that sums up the others.
pub(super) const TOTALS: &[&str] = &["total", "grand total", "sum"];
pub(super) const MEANS: &[&str] = &["mean", "average", "avg"];
/// What follows the number in a date like `5 May` or `2024 Jan`, and is no unit.
const MONTHS: &str = "january february march april may june july august september october november december";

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

    /// Most cells are a few digits. Up to 15 are exact as a float, as is their power of ten, so one division rounds rightly.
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
        let Ok(text) = std::str::from_utf8(bytes).map(str::trim) else { return Self::Word };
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
            None => Self::Word,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Bool(_) | Self::Integer(_) | Self::Real(_))
    }
}

/// Whether `mark` could separate the thousands of this number, as in `1,234` but not `0,234` or `1,23`.
pub(super) fn is_grouped(cell: &[u8], mark: u8) -> bool {
    let cell = cell.trim_ascii();
    let mut groups = cell.strip_prefix(b"-").unwrap_or(cell).split(|&byte| byte == mark);
    let digits = |group: &[u8]| group.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let leads = |first: &[u8]| (1..=3).contains(&first.len()) && digits(first) == first.len() && first[0] != b'0';
    groups.next().is_some_and(leads) && groups.all(|group| digits(group) == 3)
}

/// What follows the number in a word like `5 kg`, `20°C` or `1.5m/s`, with its space.
pub(super) fn unit(word: &str) -> Option<&str> {
    let word = Some(word.trim()).filter(|word| !word.starts_with(char::is_alphabetic))?;
    let begins_unit = |c: char| c.is_alphabetic() || "°℃\u{fffd}".contains(c);
    let (number, unit) = word.split_at(word.rfind([' ', '\u{a0}']).or_else(|| word.find(begins_unit))?);
    // A digit may be a power, as in `m2`, but `2024 Q1` and `12ab3` are codes.
    let name = unit.trim_start();
    let has_power = name != unit && name.starts_with(char::is_lowercase);
    let is_unit = name.starts_with(begins_unit)
        && name.len() <= 12
        && (has_power || !name.contains(|c: char| c.is_ascii_digit() || c == '-'))
        && !["st", "nd", "rd", "th"].contains(&unit)
        && !MONTHS.split(' ').any(|month| [month, &month[..3]].iter().any(|it| name.eq_ignore_ascii_case(it)));
    (is_unit && number.ends_with(char::is_numeric) && is_dressed_for_people(number)).then_some(unit)
}

/// Whether a cell is one of `marks`, as in `Total` or `totals:`.
pub(super) fn is_marked(cell: &[u8], marks: &[&str]) -> bool {
    let ends = |rest: &[u8]| rest.iter().all(|byte| b":sS".contains(byte));
    let is_marked = |mark: &&str| {
        let parts = cell.trim_ascii().split_at_checked(mark.len());
        parts.is_some_and(|(word, rest)| word.eq_ignore_ascii_case(mark.as_bytes()) && ends(rest))
    };
    marks.iter().any(is_marked)
}

/// Whether a word is numbers in a form that is not read. A column of those must not be passed
/// over as text, unlike one of dates, times or addresses.
pub(super) fn is_dressed_number(word: &str) -> bool {
    let has_letter = || word.bytes().any(|byte| byte.is_ascii_alphabetic() && !b"eE".contains(&byte));
    !has_letter() && is_dressed_for_people(word) || is_printed_by_python(word) || is_annotated(word)
}

/// Like `4 # a comment`, `1.0±0.1`, Fortran's `1.0D+00`, the `[3` and `4]` at the ends of a printed list, or `4;`.
fn is_annotated(word: &str) -> bool {
    let (word, is_number) = (word.trim(), |text: &str| text.trim().replace(',', ".").parse::<f64>().is_ok());
    let has_error =
        |mark: &&str| word.split_once(mark).is_some_and(|(value, error)| is_number(value) && is_number(error));
    let (opened, closed) = (word.trim_start_matches('['), word.trim_end_matches([']', ';']));
    word.starts_with(|c: char| c.is_ascii_digit() || "+-.[".contains(c))
        && (word.contains(['#', '±', 'D', '[', ']', ';']) || word.contains("+/-"))
        && (word.split_once('#').is_some_and(|(value, _)| value.ends_with(' ') && is_number(value))
            || ["±", "+/-"].iter().any(has_error)
            || word.contains('.') && ["D+", "D-"].iter().any(has_error)
            || is_number(opened)
            || is_number(closed))
}

/// Like `[0.1, 0.2]`, `(1+2j)` or `tensor(0.5)`, which is how pandas saves such cells.
fn is_printed_by_python(word: &str) -> bool {
    // Brackets that do not match, as in `(0, 5]`, are an interval, which is a class.
    let within = |(open, close): (char, char)| word.trim().strip_suffix(close)?.split_once(open);
    let Some((kind, inner)) = [('(', ')'), ('[', ']')].into_iter().find_map(within) else { return false };
    let is_several = kind.is_empty() && inner.contains(['.', ',', ' ', 'j']);
    (is_several || matches!(kind, "tensor" | "array") || kind.starts_with("np."))
        && inner.bytes().any(|byte| byte.is_ascii_digit())
        && inner.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_whitespace() || b".,+-ej[]".contains(&byte))
}

/// Like `1,5`, `1 234.5`, `12%` or `($3)`.
fn is_dressed_for_people(word: &str) -> bool {
    let bare = word.trim_matches(|c: char| c.is_whitespace() || "+-−–()%$€£¥₹<>=~'\"\u{fffd}".contains(c));
    let (digits, exponent) = bare.split_once(['e', 'E']).unwrap_or((bare, "0"));
    let groups: Vec<_> = digits.split(['.', ',', '\'', '’', '_', ' ', '\u{a0}', '\u{202f}', '\u{fffd}']).collect();
    let thousands = groups.len() <= 2
        || groups[0].len() <= 3 && groups[1..groups.len() - 1].iter().all(|group| matches!(group.len(), 2 | 3));
    let dotted =
        digits.matches('.').count() > 1 && !digits.contains(',') && groups[1..].iter().any(|group| group.len() != 3);
    exponent.parse::<i32>().is_ok()
        && groups.iter().all(|group| group.chars().all(char::is_numeric))
        && groups.iter().any(|group| !group.is_empty())
        && thousands
        && !dotted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dressed_numbers_differ_from_text() {
        for word in ["1,5", "1.234,5", "1,234,567.8", "1 234", "12%", "($3.50)", "−2", "1,5E-3", "<0.1", "3,5 €"] {
            assert!(is_dressed_number(word), "{word}");
        }
        for word in [
            "2024-01-31",
            "31.01.2024",
            "1/2/24",
            "12:30",
            "10.0.0.1",
            "wine-5",
            "-",
            "3e",
            "555 1234 99",
            "(0, 5]",
            "f(2)",
        ] {
            assert!(!is_dressed_number(word), "{word}");
        }
    }
}
