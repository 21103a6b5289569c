//! Reading perftest's tables as a script would.

use super::Ran;

/// The numbers of each row.
pub fn rows(ran: &Ran) -> Vec<Vec<f64>> {
    let numbers = |line: &str| {
        line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>()
    };
    ran.output.lines().filter_map(numbers).filter(|row| !row.is_empty()).collect()
}

#[track_caller]
pub fn row(ran: &Ran) -> Vec<f64> {
    let [row] = <[_; 1]>::try_from(rows(ran)).unwrap_or_else(|_| panic!("not one row: {ran:?}"));
    row
}

/// The output with what differs from run to run masked. The heading's spaces and tabs are kept.
pub fn layout(ran: &Ran) -> Vec<String> {
    let mask = |line: &str| {
        let is_row = line.split_whitespace().all(|word| word.parse::<f64>().is_ok());
        let word = |word: &str| match word.split_once('.') {
            Some((_, decimals)) if is_row => format!("N.{}", decimals.len()),
            // perftest's deviation overflows for long times.
            _ if word == "-nan" => "N.2".into(),
            _ if word.starts_with("0x") || word.starts_with("0000") => "HEX".into(),
            _ => word.into(),
        };
        match is_row || line.contains(" address: ") {
            true => {
                line.split_whitespace().map(word).collect::<Vec<_>>().join(" ")
                    + &"\t".repeat(line.matches('\t').count())
            }
            // rdmeter posts with ibv_post_send.
            false if line.contains("ibv_wr* API") => line.replace("ON", "OFF"),
            false => line.into(),
        }
    };
    // perftest starts with a rule for each remark that it has on the device.
    let lines = ran.output.lines().skip_while(|line| line.starts_with("---"));
    lines.filter(|line| !line.contains("WARNING")).map(mask).collect()
}
