//! Cells that are not read as numbers, yet are no plain text: numbers in other forms, vectors, and marks of totals.

use super::cell::Cell;

/// How spreadsheets mark a row that sums up the others.
pub(super) const TOTALS: &[&str] = &["total", "grand total", "sum"];
pub(super) const MEANS: &[&str] = &["mean", "average", "avg"];
/// What follows the number in a date like `5 May` or `2024 Jan`, and is no unit.
const MONTHS: &str = "january february march april may june july august september october november december";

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

/// Whether a word is a number in a form that is not read. A column of those must not be passed
/// over as text, unlike one of dates, times or addresses.
pub(super) fn is_dressed_number(word: &str) -> bool {
    let has_letter = || word.bytes().any(|byte| byte.is_ascii_alphabetic() && !b"eE".contains(&byte));
    !has_letter() && is_dressed_for_people(word) || is_annotated(word)
}

/// Like `4 # a comment`, `1.0±0.1` or Fortran's `1.0D+00`.
fn is_annotated(word: &str) -> bool {
    let (word, is_number) = (word.trim(), |text: &str| text.trim().replace(',', ".").parse::<f64>().is_ok());
    let has_error =
        |mark: &&str| word.split_once(mark).is_some_and(|(value, error)| is_number(value) && is_number(error));
    word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        && (word.contains(['#', '±', 'D']) || word.contains("+/-"))
        && (word.split_once('#').is_some_and(|(value, _)| value.ends_with(' ') && is_number(value))
            || ["±", "+/-"].iter().any(has_error)
            || word.contains('.') && ["D+", "D-"].iter().any(has_error))
}

/// Whether a word is a vector in any spelling, or a piece of one: numbers and punctuation, with no words but the names
/// of types and keys, as in `0.1 0.2`, `array([1, 2], dtype=int8)`, `{"x": 0.5}` or `{1.5`.
pub(super) fn is_vector(word: &str) -> bool {
    const OPENERS: [char; 3] = ['(', '[', '{'];
    const CLOSERS: [char; 3] = [')', ']', '}'];
    let is_mark =
        |c: char| matches!(c, ',' | ';' | '|' | ':' | '/' | '=' | '<' | '>' | '(' | ')' | '[' | ']' | '{' | '}');
    let is_break = |c: char| c.is_whitespace() || is_mark(c);
    let word = word.trim();
    // An interval like `(0, 5]` is a class.
    if word.starts_with('(') && word.ends_with(']') || word.starts_with('[') && word.ends_with(')') {
        return false;
    }
    let (mut rest, mut numbers, mut is_plain, mut was_number) = (word, 0, true, false);
    while let Some(start) = rest.find(|c| !is_break(c)).filter(|_| numbers < 16) {
        let (before, token) = rest.split_at(start);
        let (token, after) = token.split_at(token.find(is_break).unwrap_or(token.len()));
        let token = token.trim_matches(['"', '\'']);
        // Colons and slashes join the parts of a time or a date, and phone numbers begin with a zero or a plus.
        let is_joined = after.starts_with([':', '/']) || was_number && matches!(before, ":" | "/");
        let is_code = matches!(token.as_bytes(), [b'0' | b'+', _, ..]) && before != ",";
        let is_name =
            || after.trim_start().starts_with(OPENERS) || after.starts_with([':', '=']) || before.contains('=');
        let cell = Cell::parse(token.trim_end_matches(['f', 'L']).as_bytes(), b'.');
        match cell {
            Cell::Integer(_) if is_joined => {}
            Cell::Integer(_) if is_code => return false,
            Cell::Integer(_) | Cell::Bool(_) => numbers += 1,
            Cell::Real(_) => (numbers, is_plain) = (numbers + 1, is_plain && is_joined),
            Cell::Word if is_complex(token) => numbers += 2,
            Cell::Word if token != "..." && !is_name() => return false,
            _ => {}
        }
        (rest, was_number) = (after, cell.is_number());
    }
    // One whole number, as in `[1]` or `f(2)`, is a name, unless it is cut from a list or is what Python prints.
    let is_piece = || word.contains(OPENERS) != word.contains(CLOSERS) || word.ends_with(';');
    let is_printed = || ["tensor(", "array(", "np."].iter().any(|kind| word.starts_with(kind));
    // So is a setting, like `lr=0.1` or `SVC(C=1.0)`.
    let is_setting = || word.starts_with(char::is_alphabetic) && word.contains(['=', ':']);
    numbers > 1 || numbers == 1 && (!is_plain && !is_setting() || is_piece() || is_printed())
}

/// Like `1+2j`, `0.5j` or `3-1e-05i`.
fn is_complex(token: &str) -> bool {
    let is_real = |text: &str| text.parse::<f64>().is_ok();
    let Some(parts) = token.strip_suffix(['j', 'i']).filter(|parts| parts.len() < 64) else { return false };
    parts.contains('.') && is_real(parts)
        || parts.match_indices(['+', '-']).any(|(at, _)| is_real(&parts[..at]) && is_real(&parts[at..]))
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
