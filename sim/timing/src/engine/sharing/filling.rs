//! Progressive filling of one group of flows, in what the settled flows leave.

use std::cmp::Reverse;

use super::{Flow, Link, Sharing, Stage};
use crate::wiring::ROUNDING;

impl Sharing<'_> {
    /// Raises the group's rates together, and stops each flow at its solo rate or its first full link.
    pub(super) fn fill(&mut self) {
        self.prepare_filling();
        let paths = &self.wiring.paths;
        let solo = |flow: u32| paths[flow as usize].solo;
        self.open.sort_unstable_by_key(|&flow| solo(flow).to_bits());
        let mut capped = 0;
        self.rising = self.open.len();
        while self.rising > 0 {
            let next = self.filling.pop();
            let floor = next.map_or(f64::INFINITY, |Reverse((bits, _))| f64::from_bits(bits));
            while let Some(&flow) = self.open.get(capped).filter(|&&flow| solo(flow) <= floor) {
                if self.flows[flow as usize].stage == Stage::Rising {
                    self.stop(flow, solo(flow), None);
                }
                capped += 1;
            }
            let Some(Reverse((_, id))) = next else {
                return;
            };
            let link = self.links[id as usize];
            match link.level() {
                _ if link.rising == 0 => {}
                level if level > floor * (1.0 + ROUNDING) => {
                    self.filling.push(Reverse((level.to_bits(), id)))
                }
                level => self.stop_all(id, level),
            }
        }
    }

    fn prepare_filling(&mut self) {
        self.filling.clear();
        for &id in &self.touched {
            let link = &mut self.links[id as usize];
            (link.spare, link.rising) = (link.capacity - link.used, 0);
            (link.weight, link.demand) = (0.0, 0.0);
        }
        for &flow in &self.open {
            self.flows[flow as usize].stage = Stage::Rising;
            let solo = self.wiring.paths[flow as usize].solo;
            for hop in self.hops(flow) {
                let link = &mut self.links[hop.link as usize];
                link.rising += 1;
                link.weight += hop.share;
                link.demand += hop.share * solo;
            }
        }
        let links = self
            .touched
            .iter()
            .map(|&id| (id, &self.links[id as usize]));
        let short = links
            .filter(|(_, link)| link.rising > 0 && link.demand > link.spare * (1.0 + ROUNDING));
        self.filling
            .extend(short.map(|(id, link)| Reverse((link.level().to_bits(), id))));
    }

    fn stop_all(&mut self, id: u32, level: f64) {
        let Link { first, count, .. } = self.links[id as usize];
        for place in first..first + count {
            let (flow, _) = self.crossings[place as usize];
            let Flow { stage, rate, .. } = self.flows[flow as usize];
            match stage {
                Stage::Rising => self.stop(flow, level, Some(id)),
                Stage::Settled if rate > level * (1.0 + ROUNDING) => self.too_fast.push(flow),
                _ => {}
            }
        }
    }

    fn stop(&mut self, flow: u32, rate: f64, bottleneck: Option<u32>) {
        self.rising -= 1;
        self.flows[flow as usize] = Flow {
            stage: Stage::Level,
            bottleneck,
            rate,
        };
        for hop in self.hops(flow) {
            let link = &mut self.links[hop.link as usize];
            link.rising -= 1;
            link.weight -= hop.share;
            link.spare -= hop.share * rate;
        }
    }
}

impl Link {
    /// The rate at which the rising flows fill it.
    fn level(&self) -> f64 {
        if self.spare > 0.0 {
            self.spare / self.weight
        } else {
            0.0
        }
    }
}
