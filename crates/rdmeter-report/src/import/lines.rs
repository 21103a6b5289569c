//! Lines as the tools printed them, without what terminals, mail and launchers put around them.
//!
//! What stands in front of a heading is no part of it. So that is a prefix, whatever it is, and
//! text of the same shape is taken off every other line too.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{netperf, perftest, qperf};

const LONGEST_PREFIX: usize = 120;
/// Each line is tried against each of these.
const MOST_SHAPES: usize = 64;

/// One line, trimmed, that is not empty.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// From 1.
    pub number: usize,
    pub text: &'a str,
    /// The rank or the host whose output it is, if the lines are labelled.
    pub source: &'a str,
    /// Whether the file ends within it.
    pub is_unended: bool,
}

impl Line<'_> {
    pub fn refuse(&self, reason: &str) -> String {
        let words: Vec<_> = self.text.split_whitespace().take(20).collect();
        format!("line {} ({:.60}): {reason}", self.number, words.join(" "))
    }
}

/// Without a terminal's escape sequences, or the marks and the spaces that editors put in.
pub fn plain(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && byte != 0x1b) {
        return text.into();
    }
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = rest.next() {
        match (c, rest.peek()) {
            ('\x1b', Some('[')) => drop(rest.by_ref().skip(1).find(|c| ('@'..='~').contains(c))),
            ('\x1b', Some(']')) => {
                while rest.next_if(|c| !"\x07\x1b\n".contains(*c)).is_some() {}
                rest.next_if_eq(&'\x07');
            }
            ('\x1b', Some('(')) => drop(rest.nth(1)),
            ('\x1b', _) => drop(rest.next_if(|&c| c != '\n')),
            ('\u{feff}' | '\u{200b}', _) => {}
            _ => plain.push(if c.is_whitespace() && c != '\n' { ' ' } else { c }),
        }
    }
    plain.into()
}

/// Where a heading of one of the tools starts.
fn heading(line: &str) -> Option<usize> {
    let rule = line.trim_end_matches('-').len();
    let json = || line.find("test_info").map(|at| line[..at].trim_end_matches('"').len());
    perftest::title_at(line)
        .or_else(|| line.find("#bytes"))
        .or_else(|| (line.len() - rule >= 80).then_some(rule))
        .or_else(json)
        .or_else(|| qperf::name_at(line))
        .or_else(|| netperf::banner_at(line))
}

/// What follows a prefix of this shape. In a shape, `0` stands for any number.
fn after<'a>(shape: &str, line: &'a str) -> Option<&'a str> {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = shape.chars().try_fold(line, |rest, wanted| match wanted {
        '0' => Some(rest.trim_start().strip_prefix(is_digit)?.trim_start_matches(is_digit)),
        _ => rest.trim_start().strip_prefix(wanted),
    })?;
    // A number that runs on is a figure, and no prefix.
    (!shape.ends_with('0') || !rest.starts_with('.')).then(|| rest.trim_start())
}

fn shape_of(prefix: &str) -> String {
    let (mut shape, mut in_number) = (String::new(), false);
    for c in prefix.chars() {
        match (c.is_ascii_digit(), std::mem::replace(&mut in_number, c.is_ascii_digit())) {
            (true, false) => shape.push('0'),
            (false, _) if !c.is_whitespace() => shape.push(c),
            _ => {}
        }
    }
    shape
}

/// The word of a prefix that names a rank or a host, as `1:`, `node2:` and `[1,0]<stdout>:` do.
fn label_of(prefix: &str) -> &str {
    let is_time = |word: &str| {
        word.trim_end_matches(':').contains(':')
            && word.contains(|c: char| c.is_ascii_digit())
            && !word.contains('<')
    };
    let is_rank = |word: &str| {
        word.len() <= 7
            && word
                .strip_prefix('[')
                .and_then(|word| word.strip_suffix(']'))
                .is_some_and(|word| word.parse::<u32>().is_ok())
    };
    if let Some((name, _)) = prefix.split_once(" |") {
        return name.split_whitespace().last().unwrap_or_default();
    }
    let label = prefix
        .split_whitespace()
        .rfind(|word| word.ends_with(':') && !is_time(word) || is_rank(word));
    label.and_then(|label| label.split('<').next()).unwrap_or_default().trim_end_matches(':')
}

/// The lines of each source in turn, each source's in their order.
pub fn split(text: &str) -> Vec<Line<'_>> {
    let (mut shapes, mut sources) = (Vec::new(), HashSet::new());
    for line in text.lines().map(str::trim) {
        if let Some(prefix) =
            heading(line).filter(|at| (1..=LONGEST_PREFIX).contains(at)).map(|at| &line[..at])
        {
            let shape = shape_of(prefix);
            shapes
                .extend((shapes.len() < MOST_SHAPES && !shapes.contains(&shape)).then_some(shape));
            sources.insert(label_of(prefix));
        }
    }
    shapes.sort_by_key(|shape| std::cmp::Reverse(shape.len()));

    let (mut lines, mut source) = (Vec::new(), "");
    for (number, whole) in (1..).zip(text.split_inclusive('\n')) {
        let line = whole.trim();
        let rest = shapes.iter().find_map(|shape| after(shape, line)).unwrap_or(line);
        // Standard error often has no label, and then belongs with what came before.
        source = Some(label_of(&line[..line.len() - rest.len()]))
            .filter(|label| !label.is_empty() && sources.contains(label))
            .unwrap_or(source);
        if !rest.is_empty() {
            lines.push(Line { number, text: rest, source, is_unended: !whole.ends_with('\n') });
        }
    }
    // Ranks take turns. A number that never comes back is a time, or a rank that needs no sorting.
    let turns = lines.chunk_by(|a, b| a.source == b.source).count();
    let is_number = |label: &&str| label.chars().all(|c| !c.is_alphabetic() || "sAPM".contains(c));
    if sources.iter().all(is_number)
        && turns == lines.iter().map(|line| line.source).collect::<HashSet<_>>().len()
    {
        lines.iter_mut().for_each(|line| line.source = "");
    }
    lines.sort_by_key(|line| line.source);
    lines
}

/// Each source's lines.
pub fn by_source<'a, 'b>(lines: &'a [Line<'b>]) -> impl Iterator<Item = &'a [Line<'b>]> {
    lines.chunk_by(|a, b| a.source == b.source)
}
