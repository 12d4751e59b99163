//! Shows that linear inequalities have no solution in integers, by Fourier-Motzkin elimination.
//!
//! Each step keeps every solution, so a contradiction is always real. Some contradictions are missed.

use std::collections::BTreeMap;

/// Elimination can square the number of inequalities at each step. Beyond this many, the longest are dropped.
const MAX_INEQUALITIES: usize = 400;
/// Bounds can creep by one in each round of propagation, so it does not run until they settle.
const PROPAGATION_ROUNDS: usize = 8;

/// Each unknown's number with its coefficient, which is not zero, in ascending order.
type Terms = Vec<(usize, i128)>;

/// A sum of multiples of unknowns, and a constant.
#[derive(Clone, Debug, Default)]
pub(super) struct Linear {
    terms: Terms,
    constant: i128,
}

impl Linear {
    pub fn constant(value: impl Into<i128>) -> Self {
        Self { terms: Terms::new(), constant: value.into() }
    }

    pub fn unknown(number: usize) -> Self {
        Self { terms: vec![(number, 1)], constant: 0 }
    }

    /// The sum of each part times its factor, unless that overflows.
    pub fn combination(parts: &[(&Linear, i128)]) -> Option<Self> {
        let mut sum = Self::default();
        for &(part, factor) in parts {
            sum.constant = sum.constant.checked_add(part.constant.checked_mul(factor)?)?;
            for &(unknown, coefficient) in &part.terms {
                let added = coefficient.checked_mul(factor)?;
                match sum.terms.binary_search_by_key(&unknown, |term| term.0) {
                    Ok(place) => sum.terms[place].1 = sum.terms[place].1.checked_add(added)?,
                    Err(place) => sum.terms.insert(place, (unknown, added)),
                }
            }
        }
        sum.terms.retain(|term| term.1 != 0);
        Some(sum)
    }

    fn coefficient(&self, unknown: usize) -> i128 {
        self.terms.iter().find(|term| term.0 == unknown).map_or(0, |term| term.1)
    }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// Sums that are not negative. Of those with the same terms, only the one with the least constant is kept.
#[derive(Clone, Default)]
pub(super) struct Inequalities(BTreeMap<Terms, i128>);

/// How an unknown is bounded from one side.
#[derive(Clone, Copy, Default)]
struct Side {
    count: usize,
    has_multiple: bool,
}

impl Inequalities {
    /// Adds `sum >= 0`. The unknowns are integers, so a common factor rounds the constant down.
    pub fn add(&mut self, mut sum: Linear) {
        let factor = sum.terms.iter().fold(0, |all, term| gcd(all, term.1)).max(1);
        for term in &mut sum.terms {
            term.1 /= factor;
        }
        let constant = sum.constant.div_euclid(factor);
        let known = self.0.entry(sum.terms).or_insert(constant);
        *known = constant.min(*known);
    }

    pub fn contradict(self) -> bool {
        self.clone().eliminate() || self.clone().with_propagated_bounds().eliminate() || self.with_cuts().eliminate()
    }

    /// Adds the sums of two inequalities that rounding makes tighter. Remainders of one dividend are related so.
    fn with_cuts(mut self) -> Self {
        let sums = Vec::from_iter(self.0.iter().map(|(terms, &constant)| Linear { terms: terms.clone(), constant }));
        for (number, first) in sums.iter().enumerate() {
            for sum in sums[..number].iter().filter_map(|second| Linear::combination(&[(first, 1), (second, 1)])) {
                let factor = sum.terms.iter().fold(0, |all, term| gcd(all, term.1));
                if factor > 1 && sum.constant % factor != 0 {
                    self.add(sum);
                }
            }
        }
        self
    }

    /// Bounds each unknown by the bounds of the others in its inequalities, and rounds to an integer. Elimination
    /// rounds only the unknowns that it leaves until last.
    fn with_propagated_bounds(mut self) -> Self {
        let sums = self.0.iter().map(|(terms, &constant)| Linear { terms: terms.clone(), constant });
        let sums = Vec::from_iter(sums.filter(|sum| sum.terms.len() > 1));
        for _ in 0..PROPAGATION_ROUNDS {
            for sum in &sums {
                for &term in &sum.terms {
                    if let Some(bound) = self.bound(sum, term) {
                        self.add(bound);
                    }
                }
            }
        }
        self
    }

    /// The sum with each term but `kept` at its greatest, if all of those have a bound.
    fn bound(&self, sum: &Linear, kept: (usize, i128)) -> Option<Linear> {
        let mut constant = sum.constant;
        for &(unknown, coefficient) in sum.terms.iter().filter(|&&term| term != kept) {
            let greatest = self.0.get([(unknown, -coefficient.signum())].as_slice())?;
            constant = constant.checked_add(greatest.checked_mul(coefficient.abs())?)?;
        }
        Some(Linear { terms: vec![kept], constant })
    }

    /// Whether eliminating every unknown meets a contradiction.
    fn eliminate(mut self) -> bool {
        loop {
            if self.0.remove(&Terms::new()).is_some_and(|constant| constant < 0) {
                return true;
            }
            match self.cheapest_unknown() {
                Some(unknown) => self = self.without(unknown),
                None => return false,
            }
        }
    }

    /// Elimination loses nothing where all the coefficients on one side are one, so those unknowns go first.
    fn cheapest_unknown(&self) -> Option<usize> {
        let mut sides: BTreeMap<usize, [Side; 2]> = BTreeMap::new();
        for &(unknown, coefficient) in self.0.keys().flatten() {
            let side = &mut sides.entry(unknown).or_default()[usize::from(coefficient < 0)];
            side.count += 1;
            side.has_multiple |= coefficient.abs() > 1;
        }
        let cost = |[below, above]: [Side; 2]| (below.has_multiple && above.has_multiple, below.count * above.count);
        sides.into_iter().min_by_key(|(_, sides)| cost(*sides)).map(|(unknown, _)| unknown)
    }

    /// Puts each of the unknown's lower bounds below each of its upper bounds.
    fn without(self, unknown: usize) -> Self {
        let mut rest = Self::default();
        let mut lower = Vec::new();
        let mut upper = Vec::new();
        for (terms, constant) in self.0 {
            let sum = Linear { terms, constant };
            match sum.coefficient(unknown) {
                0 => rest.add(sum),
                1.. => lower.push(sum),
                _ => upper.push(sum),
            }
        }
        for low in &lower {
            for high in &upper {
                let parts = [(low, -high.coefficient(unknown)), (high, low.coefficient(unknown))];
                if let Some(sum) = Linear::combination(&parts) {
                    rest.add(sum);
                }
            }
        }
        if rest.0.len() > MAX_INEQUALITIES {
            let mut all = Vec::from_iter(rest.0);
            all.sort_by_key(|(terms, _)| terms.len());
            all.truncate(MAX_INEQUALITIES);
            return Self(all.into_iter().collect());
        }
        rest
    }
}
