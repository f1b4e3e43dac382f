//! Finds nccl-tests' tables in a log.

use std::mem::take;

use quadrille_schedule::console::table_line;
use quadrille_schedule::pattern;

use super::line::{OpenRow, check_is_no_row};
use super::table::{PerfHeader, PerfRow, PerfTable, ReadProblem};
use super::{TABLES_MAX, cells};

pub(super) fn read(contents: &str) -> Result<Vec<PerfTable>, ReadProblem> {
    let mut reader = TableReader::default();
    // Old spreadsheets end their lines as a progress bar does.
    let end = if contents.contains('\n') { '\n' } else { '\r' };
    let lines = contents.split(end).zip(1..);
    for (line, number) in lines.flat_map(|(line, at)| line.split('\r').map(move |it| (it, at))) {
        if reader.tables.len() > TABLES_MAX {
            break;
        }
        reader.line(&table_line(line), number)?;
    }
    reader.end_table()?;
    Ok(reader.tables)
}

#[derive(Default)]
struct TableReader {
    tables: Vec<PerfTable>,
    header: PerfHeader,
    /// Those under that header: each one's line and size, and the row if it has a time.
    rows: Vec<(usize, u64, Option<PerfRow>)>,
    /// The last row and its line.
    open: Option<(usize, OpenRow)>,
    /// As in the first versions of nccl-tests.
    has_milliseconds: bool,
}

impl TableReader {
    fn line(&mut self, line: &str, number: usize) -> Result<(), ReadProblem> {
        let setting =
            pattern!(r#"NCCL_(ALGO|PROTO)(?: set by environment to |=)["']?([\^A-Za-z0-9_,]+)"#);
        if let Some(found) = setting.captures(line) {
            // A value that the model lacks restricts nothing.
            let list = found[2].trim_end_matches(',');
            _ = self.header.filter.set(&found[1], list);
        }
        // A message of NCCL's, with the word that its host name ran into, which may be a row's type.
        let debug = pattern!(
            r"(?:\[[0-9: .-]{10,}\] *)?(float|half|double|int32)?[^ \t]*:[0-9]+:[0-9]+ +(?:[^ ]+ +){0,2}NCCL [A-Z]+|NCCL version|RCCL version"
        );
        let message = debug.captures(line).map(|debug| {
            let kept = debug.get(1);
            kept.map_or(debug.get_match().start(), |it| it.end())
        });
        let line = &line[..message.unwrap_or(line.len())];
        let (cells, here) = (cells::split(line), |problem| (Some(number), problem));
        if let Some(row) = OpenRow::start(&cells).map_err(here)? {
            self.end_row()?;
            self.open = Some((number, row));
        } else if !self.header_line(&line.replace([',', ';', '"'], " "), number)?
            && !(self.open.as_mut()).is_some_and(|(_, row)| row.resume(&cells))
        {
            return check_is_no_row(line, &cells).map_err(here);
        }
        if let Some((_, row)) = &mut self.open {
            row.is_interrupted |= message.is_some() && !row.is_whole();
        }
        Ok(())
    }

    fn header_line(&mut self, line: &str, number: usize) -> Result<bool, ReadProblem> {
        let device = pattern!(
            r"(?i-u)Rank\s+([0-9]+)\s+(?:Group\s+([0-9]+)\s+)?(?:Pid\s+[0-9]+\s+)?on\s+([!-~]+)\s+device"
        );
        let settings = pattern!(r"(?i-u)nThread\s+[0-9]+\s+nGpus\s+([0-9]+)");
        let columns = pattern!(r"(?i-u)\b(?:size\s+count|(bytes)\s+N)\s+type\s+(redop|op)?");
        let ours = pattern!(r"#\s+([^ ].*):\s+ranks\s+([0-9]+)\s+nodes\s+([0-9]+)\s+back\s+end");
        let program = pattern!(r"(?i-u)(test starting: *|test concluded: *)?([a-z_]+_perf)");
        if let Some(device) = device.captures(line) {
            let header = self.next_header()?;
            header.is_split |= device.get(2).is_some_and(|group| group.as_str() != "0");
            let rank = device[1].parse().ok();
            (header.hosts).extend(rank.map(|rank| (rank, device[3].to_owned())));
        } else if let Some(settings) = settings.captures(line) {
            let header = self.next_header()?;
            header.gpus_per_thread = settings[1].parse().ok();
            // These are the devices of a run that failed before its first row.
            header.hosts.clear();
        } else if let Some(columns) = columns.captures(line) {
            let measures = pattern!(r"(?i-u)time|algbw|busbw");
            let names = measures.find_iter(&line[columns.get_match().end()..]);
            let order = ["time", "algbw", "busbw"];
            if (names.zip(order)).any(|(name, due)| !name.as_str().eq_ignore_ascii_case(due)) {
                let problem = "its columns must be in the order time, algbw, busbw";
                return Err((Some(number), problem.into()));
            }
            let header = self.next_header()?;
            header.has_redop_column = Some(columns.get(2).is_some());
            header.has_cpu_times = line.contains("cputime");
            self.has_milliseconds = columns.get(1).is_some();
        } else if let Some(ours) = ours.captures(line) {
            let header = self.next_header()?;
            header.algorithm = Some(ours[1].to_owned());
            header.job = ours[2].parse().ok().zip(ours[3].parse().ok());
        } else if let Some(program) = program.captures(line) {
            let name = Some(program[2].to_owned());
            match program.get(1).map(|verb| verb.as_str().to_lowercase()) {
                Some(verb) if verb.contains("starting") => self.next_header()?.program = name,
                None if !self.has_rows() => self.header.mentioned = name,
                _ => {}
            }
        } else if pattern!(r"(?i-u)Avg\s+bus\s+bandwidth").is_match(line) {
            self.end_table()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn has_rows(&self) -> bool {
        self.open.is_some() || !self.rows.is_empty()
    }

    /// The header of the table that comes next.
    fn next_header(&mut self) -> Result<&mut PerfHeader, ReadProblem> {
        if self.has_rows() {
            self.end_table()?;
        }
        Ok(&mut self.header)
    }

    fn end_row(&mut self) -> Result<(), ReadProblem> {
        let Some((line, open)) = self.open.take() else {
            return Ok(());
        };
        let row = match open.bytes() {
            0 => Ok(None),
            // The whole table is refused, with a better reason.
            _ if self.header.has_cpu_times => Ok(None),
            _ => open.finish(if self.has_milliseconds { 1e3 } else { 1.0 }),
        };
        let row = row.map_err(|problem| (Some(line), problem))?;
        self.rows.push((line, open.bytes(), row));
        Ok(())
    }

    fn end_table(&mut self) -> Result<(), ReadProblem> {
        self.end_row()?;
        let (header, mut rows) = (take(&mut self.header), take(&mut self.rows));
        let first_line = rows.first().map(|row| row.0);
        rows.retain(|row| row.1 > 0);
        // A spreadsheet may have sorted them from the largest down.
        if rows.len() > 2 && rows.is_sorted_by(|a, b| a.1 > b.1) {
            rows.reverse();
        }
        // A second type, operator or root starts the sweep again under the same header.
        let sweeps = rows.chunk_by(|a, b| a.1 <= b.1).take(TABLES_MAX + 1);
        for (index, sweep) in sweeps.enumerate() {
            let untimed = sweep.iter().filter(|row| row.2.is_none());
            self.tables.push(PerfTable {
                line: first_line.filter(|_| index == 0).or(Some(sweep[0].0)),
                header: header.clone(),
                rows: sweep.iter().filter_map(|row| row.2.clone()).collect(),
                untimed_lines: untimed.map(|row| row.0).collect(),
                ..PerfTable::default()
            });
        }
        Ok(())
    }
}
