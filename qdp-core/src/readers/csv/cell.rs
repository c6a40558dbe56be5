//! What one cell of a text file holds.

/// How spreadsheets, pandas, R and databases write a missing value.
const MISSING: &[&str] = &["na", "n/a", "#n/a", "<na>", "null", "none", "\\n"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Missing,
    Bool(bool),
    Integer(i64),
    Real(f64),
    Word,
}

impl Cell {
    pub fn parse(bytes: &[u8], decimal: u8) -> Self {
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

/// Whether a word is numbers in a form that is not read. A column of those must not be passed
/// over as text, unlike one of dates, times or addresses.
pub(super) fn is_dressed_number(word: &str) -> bool {
    is_dressed_for_people(word) || is_printed_by_python(word)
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
