//! Max-min fair rates, kept up to date as flows come and go.
//!
//! Rates are max-min fair exactly when each flow either runs at its solo rate or has a *bottleneck*:
//! a full link on which no flow is faster. A change therefore opens only the flows whose bottlenecks
//! it touches. They are filled in again around the rest; if one then meets a faster flow on its
//! bottleneck, that one is opened too. The answer is that of solving everything.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use quadrille_topo::Topology;

use crate::routes::{Hop, ROUNDING, Routes};

/// Less of a flow's solo rate than this is not worth taking.
const SPARE_SHARE_MIN: f64 = 1e-6;

/// Flows have the numbers of their connections.
pub(super) struct Sharing<'a> {
    routes: &'a Routes,
    flows: Vec<FlowState>,
    links: Vec<LinkState>,
    /// The flows on each link, each with the hop by which it crosses, in one row of fixed ranges.
    crossings: Vec<(u32, u32)>,
    /// For each hop of a flow, its place in that row.
    places: Vec<u32>,
    newcomers: Vec<u32>,
    /// Bottlenecks that lost a flow.
    freed: Vec<u32>,
    rates_given: u64,
    /// The group being solved: its flows and links, and how many of those have been searched for more flows.
    open: Vec<u32>,
    touched: Vec<u32>,
    searched: usize,
    /// Links by a rate below which they are not full.
    filling: BinaryHeap<Reverse<(u64, u32)>>,
    rising: usize,
    too_fast: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct FlowState {
    stage: FlowStage,
    bottleneck: Option<u32>,
    rate: f64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FlowStage {
    #[default]
    Idle,
    New,
    /// In the group, with no rate yet.
    Rising,
    /// In the group, with a rate.
    Level,
    Settled,
}

impl FlowState {
    /// Whether it must join any group that touches `link`.
    fn claims(self, link: u32) -> bool {
        self.stage == FlowStage::New || self.bottleneck == Some(link)
    }
}

#[derive(Clone, Copy, Default)]
struct LinkState {
    capacity: f64,
    /// By settled flows.
    used: f64,
    first: u32,
    count: u32,
    /// The flows outside the group that must join it if it touches this link: new ones, and those held back here.
    claims: u32,
    is_freed: bool,
    is_touched: bool,
    /// While filling: what is left, and the number, shares and solo rates of the rising flows.
    spare: f64,
    rising: u32,
    weight: f64,
    demand: f64,
}

impl<'a> Sharing<'a> {
    pub fn new(topology: &Topology, routes: &'a Routes) -> Self {
        let mut links = vec![LinkState::default(); topology.link_count()];
        for (id, link) in topology.links() {
            links[id.index()].capacity = link.bandwidth;
        }
        for path in &routes.paths {
            for hop in &routes.hops[path.contested_hops()] {
                links[hop.link as usize].count += 1;
            }
        }
        let mut total = 0;
        for link in &mut links {
            link.first = total;
            total += std::mem::take(&mut link.count);
        }
        Self {
            routes,
            flows: vec![FlowState::default(); routes.paths.len()],
            links,
            crossings: vec![(0, 0); total as usize],
            places: vec![0; routes.hops.len()],
            newcomers: Vec::new(),
            freed: Vec::new(),
            rates_given: 0,
            open: Vec::new(),
            touched: Vec::new(),
            searched: 0,
            filling: BinaryHeap::new(),
            rising: 0,
            too_fast: Vec::new(),
        }
    }

    /// Returns the flow's rate until the next settling, and whether that is fair to it. If it
    /// `takes_spare`, it gets what no other flow uses; if not, nothing.
    pub fn add(&mut self, flow: u32, takes_spare: bool) -> (f64, bool) {
        let path = &self.routes.paths[flow as usize];
        let spare = takes_spare.then(|| self.least(flow, |link| link.capacity - link.used));
        let rate = spare
            .filter(|&rate| rate > path.solo * SPARE_SHARE_MIN)
            .unwrap_or(0.0);
        let is_fair = rate >= path.solo * (1.0 - ROUNDING);
        self.flows[flow as usize] = FlowState {
            stage: if is_fair {
                FlowStage::Settled
            } else {
                FlowStage::New
            },
            bottleneck: None,
            rate,
        };
        self.newcomers.extend((!is_fair).then_some(flow));
        for hop in path.contested_hops() {
            let Hop { link, share } = self.routes.hops[hop];
            let link = &mut self.links[link as usize];
            self.places[hop] = link.first + link.count;
            self.crossings[self.places[hop] as usize] = (flow, hop as u32);
            link.count += 1;
            link.used += share * rate;
            link.claims += u32::from(!is_fair);
        }
        (rate, is_fair)
    }

    /// A flow's rate if each of its links were divided evenly.
    pub fn even_share(&self, flow: u32) -> f64 {
        self.least(flow, |link| link.capacity / f64::from(link.count))
    }

    /// A flow's rate if it gets `offer` from each of its links.
    fn least(&self, flow: u32, offer: impl Fn(&LinkState) -> f64) -> f64 {
        let rates = self
            .hops(flow)
            .iter()
            .map(|hop| offer(&self.links[hop.link as usize]) / hop.share);
        rates.fold(self.routes.paths[flow as usize].solo, f64::min)
    }

    /// Takes a flow away, and says whether another may gain by that.
    pub fn remove(&mut self, flow: u32) -> bool {
        let state = std::mem::take(&mut self.flows[flow as usize]);
        let mut frees = false;
        for hop in self.routes.paths[flow as usize].contested_hops() {
            let Hop { link: id, share } = self.routes.hops[hop];
            let link = &mut self.links[id as usize];
            link.count -= 1;
            let last = self.crossings[(link.first + link.count) as usize];
            self.crossings[self.places[hop] as usize] = last;
            self.places[last.1 as usize] = self.places[hop];
            link.used = if link.count == 0 {
                0.0
            } else {
                link.used - share * state.rate
            };
            link.claims -= u32::from(state.claims(id));
            frees |= link.claims > 0;
            if link.claims > 0 && !std::mem::replace(&mut link.is_freed, true) {
                self.freed.push(id);
            }
        }
        frees
    }

    /// A measure of the work done so far.
    pub fn rates_given(&self) -> u64 {
        self.rates_given
    }

    /// Makes the rates fair again, and tells of each that may have changed.
    pub fn settle(&mut self, mut tell: impl FnMut(u32, f64)) {
        while let Some(flow) = self.newcomers.pop() {
            if self.flows[flow as usize].stage == FlowStage::New {
                self.open_flow(flow);
                self.solve(&mut tell);
            }
        }
        while let Some(link) = self.freed.pop() {
            if self.links[link as usize].is_freed {
                self.touch(link);
                self.solve(&mut tell);
            }
        }
    }

    fn hops(&self, flow: u32) -> &'a [Hop] {
        &self.routes.hops[self.routes.paths[flow as usize].contested_hops()]
    }

    fn touch(&mut self, id: u32) {
        let link = &mut self.links[id as usize];
        if !link.is_touched {
            (link.is_touched, link.is_freed) = (true, false);
            self.touched.push(id);
        }
    }

    fn open_flow(&mut self, flow: u32) {
        let state = self.flows[flow as usize];
        self.flows[flow as usize].stage = FlowStage::Rising;
        self.open.push(flow);
        for hop in self.hops(flow) {
            let link = &mut self.links[hop.link as usize];
            link.used -= hop.share * state.rate;
            link.claims -= u32::from(state.claims(hop.link));
            self.touch(hop.link);
        }
    }

    fn solve(&mut self, tell: &mut impl FnMut(u32, f64)) {
        loop {
            self.open_claimants();
            self.fill();
            if self.too_fast.is_empty() {
                break;
            }
            while let Some(flow) = self.too_fast.pop() {
                if self.flows[flow as usize].stage == FlowStage::Settled {
                    self.open_flow(flow);
                }
            }
        }
        self.rates_given += self.open.len() as u64;
        while let Some(id) = self.open.pop() {
            let state = self.flows[id as usize];
            self.flows[id as usize].stage = FlowStage::Settled;
            for hop in self.hops(id) {
                let link = &mut self.links[hop.link as usize];
                link.used += hop.share * state.rate;
                link.claims += u32::from(state.bottleneck == Some(hop.link));
            }
            tell(id, state.rate);
        }
        for link in self.touched.drain(..) {
            self.links[link as usize].is_touched = false;
        }
        self.searched = 0;
    }

    fn open_claimants(&mut self) {
        while let Some(&id) = self.touched.get(self.searched) {
            self.searched += 1;
            let mut place = self.links[id as usize].first as usize;
            while self.links[id as usize].claims > 0 {
                let (flow, _) = self.crossings[place];
                let state = self.flows[flow as usize];
                if matches!(state.stage, FlowStage::New | FlowStage::Settled) && state.claims(id) {
                    self.open_flow(flow);
                }
                place += 1;
            }
        }
    }

    /// Raises the group's rates together, and stops each flow at its solo rate or its first full link.
    fn fill(&mut self) {
        self.prepare_filling();
        let paths = &self.routes.paths;
        let solo = |flow: u32| paths[flow as usize].solo;
        self.open.sort_unstable_by_key(|&flow| solo(flow).to_bits());
        let mut capped = 0;
        self.rising = self.open.len();
        while self.rising > 0 {
            let next = self.filling.pop();
            let floor = next.map_or(f64::INFINITY, |Reverse((bits, _))| f64::from_bits(bits));
            while let Some(&flow) = self.open.get(capped).filter(|&&flow| solo(flow) <= floor) {
                if self.flows[flow as usize].stage == FlowStage::Rising {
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
            self.flows[flow as usize].stage = FlowStage::Rising;
            let solo = self.routes.paths[flow as usize].solo;
            for hop in self.hops(flow) {
                let link = &mut self.links[hop.link as usize];
                link.rising += 1;
                link.weight += hop.share;
                link.demand += hop.share * solo;
            }
        }
        for &id in &self.touched {
            let link = &self.links[id as usize];
            if link.rising > 0 && link.demand > link.spare * (1.0 + ROUNDING) {
                self.filling.push(Reverse((link.level().to_bits(), id)));
            }
        }
    }

    fn stop_all(&mut self, id: u32, level: f64) {
        let LinkState { first, count, .. } = self.links[id as usize];
        for place in first..first + count {
            let (flow, _) = self.crossings[place as usize];
            let FlowState { stage, rate, .. } = self.flows[flow as usize];
            match stage {
                FlowStage::Rising => self.stop(flow, level, Some(id)),
                FlowStage::Settled if rate > level * (1.0 + ROUNDING) => self.too_fast.push(flow),
                _ => {}
            }
        }
    }

    fn stop(&mut self, flow: u32, rate: f64, bottleneck: Option<u32>) {
        self.rising -= 1;
        self.flows[flow as usize] = FlowState {
            stage: FlowStage::Level,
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

impl LinkState {
    /// The rate at which the rising flows fill it.
    fn level(&self) -> f64 {
        if self.spare > 0.0 {
            self.spare / self.weight
        } else {
            0.0
        }
    }
}
