//! What `--out_json` writes. Before 24.01 that is no JSON, so it is read as names and values.

use super::lines::{Line, by_source};
use super::perftest::{Heading, Row};
use super::{Import, Reading, damaged};

/// One file's worth.
struct Object<'a> {
    start: Line<'a>,
    heading: Heading,
    row: Row,
    in_results: bool,
}

pub fn read(lines: &[Line<'_>], import: &mut Import) -> Result<(), String> {
    for lines in by_source(lines) {
        let mut open = None::<Object<'_>>;
        for (line, piece) in lines.iter().flat_map(|line| {
            line.text.split_inclusive([',', '{', '}']).map(move |piece| (*line, piece))
        }) {
            let (name, value) = piece.split_once(':').unwrap_or_default();
            let [name, value] =
                [name, value].map(|text| text.trim_matches([' ', '\t', '"', ',', '{', '}']));
            match (name, &mut open) {
                ("test_info", Some(object)) => {
                    return Err(damaged(&object.start, "its results do not end"));
                }
                ("test_info", None) => {
                    open = Some(Object {
                        start: line,
                        heading: Heading::default(),
                        row: Row::default(),
                        in_results: false,
                    })
                }
                ("", _) | (_, None) => {}
                ("results", Some(object)) => object.in_results = true,
                ("test", Some(object)) => {
                    object.heading.set_title(value).map_err(|reason| line.refuse(reason))?
                }
                (_, Some(Object { in_results: true, row, .. })) => {
                    row.set(name, value)
                        .ok_or_else(|| damaged(&line, &format!("{name:.40} is not a number")))?;
                }
                (_, Some(object)) => object.heading.set(name, value),
            }
            if let Some(object) = open.take_if(|object| object.in_results && piece.ends_with('}')) {
                if object.row.size == 0.0 {
                    return Err(object.start.refuse(
                        "its results have no size, as with --output: run perftest without that",
                    ));
                }
                let (settings, run) = object
                    .heading
                    .read(object.row, import)
                    .map_err(|reason| object.start.refuse(&reason))?;
                import.add(Reading { source: line.source.into(), settings, outcome: Ok(run) })?;
            }
        }
        if let Some(object) = open {
            return Err(object.start.refuse("perftest's JSON is cut short"));
        }
    }
    Ok(())
}
