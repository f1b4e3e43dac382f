//! Prints results as nccl-tests does, or as JSON.

use anyhow::Result;
use quadrille_exec::Backend;
use quadrille_schedule::{Collective, Layout, Rank};
use serde::Serialize;
use serde_json::json;

use super::Args;
use super::measure::Measurement;
use super::reference::Problem;
use crate::report::output::{Kind, Outputs};
use crate::report::print;
use crate::sizes::{bus_factor, decimal, parts};

const HEADER: &str = "\
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)";

pub struct Table {
    algorithm: String,
    json: bool,
    text: bool,
    outputs: Outputs,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    algorithm: String,
    bytes: u64,
    count: u64,
    r#type: &'static str,
    op: Option<&'static str>,
    in_place: bool,
    time_us: Option<f64>,
    algbw: Option<f64>,
    busbw: Option<f64>,
    wrong: Option<u64>,
}

impl Table {
    pub fn begin(args: &Args, layout: &Layout, backend: Backend) -> Result<Self> {
        let (algorithm, json) = (&args.target.algorithm, args.json);
        let outputs = args.outputs()?;
        if args.prints_text() {
            let ranks = layout.ranks();
            let nodes = (0..ranks)
                .map(|rank| layout.node_of(Rank(rank)) + 1)
                .max()
                .unwrap_or(1);
            print(format_args!(
                "# {algorithm}: ranks {ranks}, nodes {nodes}, back end {backend}\n{HEADER}"
            ));
        }
        Ok(Self {
            algorithm: algorithm.clone(),
            json,
            text: args.prints_text(),
            outputs,
            rows: Vec::new(),
        })
    }

    /// Takes the results out of place and in place.
    pub fn row(&mut self, problem: &Problem, results: [Option<Measurement>; 2]) {
        let (collective, (bytes, count)) = (problem.collective, size(problem));
        let op = collective.reduces().then_some(problem.op.name());
        let root = if collective.has_root() {
            problem.root.0.into()
        } else {
            -1_i64
        };
        let (data_type, op_name) = (problem.data_type, op.unwrap_or("none"));
        let mut line = format!("{bytes:12}  {count:12}  {data_type:>8}  {op_name:>6}  {root:6}");
        for (result, in_place) in results.into_iter().zip([false, true]) {
            let (seconds, wrong) = result.map_or((None, None), |it| (it.seconds, it.wrong));
            let time_us = seconds.map(|seconds| seconds * 1e6);
            let algbw = seconds.map(|seconds| bytes as f64 / seconds / 1e9);
            let busbw = algbw.map(|algbw| algbw * bus_factor(collective, problem.ranks));
            let [time, algbw_text, busbw_text] =
                [time_us, algbw, busbw].map(|value| value.map_or("N/A".into(), decimal));
            let wrong_text = wrong.map_or("N/A".into(), |wrong| wrong.to_string());
            line += &format!("  {time:>7}  {algbw_text:>6}  {busbw_text:>6}  {wrong_text:>6}");
            self.rows.extend(result.map(|_| Row {
                algorithm: self.algorithm.clone(),
                bytes,
                count,
                r#type: data_type.name(),
                op,
                in_place,
                time_us,
                algbw,
                busbw,
                wrong,
            }));
        }
        if self.text {
            print(line);
        }
    }

    pub fn end(self, wrong: u64) -> Result<()> {
        if self.text {
            self.print_footer(wrong);
        }
        let object = json!({"version": 1, "rows": self.rows});
        if self.json {
            print(&object);
        }
        self.outputs.write(Kind::Data, || object.to_string())
    }

    fn print_footer(&self, wrong: u64) {
        let verdict = match wrong {
            0 if self.rows.iter().all(|row| row.wrong.is_none()) => "not validated",
            0 => "OK",
            _ => "FAILED",
        };
        print(format_args!("# Out of bounds values : {wrong} {verdict}"));
        let rates: Vec<f64> = self.rows.iter().filter_map(|row| row.busbw).collect();
        if !rates.is_empty() {
            let mean = rates.iter().sum::<f64>() / rates.len() as f64;
            print(format_args!("# Avg bus bandwidth    : {mean:.4}"));
        }
    }
}

/// The bytes of the larger buffer, and the elements in a part; means, where those differ.
fn size(problem: &Problem) -> (u64, u64) {
    let (collective, ranks) = (problem.collective, u64::from(problem.ranks));
    let lists = if collective == Collective::Alltoallv {
        ranks
    } else {
        1
    };
    let parts = parts(collective, problem.ranks);
    let total: u64 = (0..lists * parts)
        .filter_map(|index| problem.counts.get(index))
        .sum();
    (
        total * problem.data_type.bytes() as u64 / lists,
        total / lists / parts,
    )
}
