use cranelift_entity::EntityRef;
use proptest::prelude::*;

use super::*;

const EXTENTS: [i64; 3] = [7, 16, 5];

#[derive(Clone, Debug)]
enum Expression {
    Symbol(usize),
    Constant(i64),
    Sum(Box<Expression>, Box<Expression>),
    Product(Box<Expression>, i64),
    Quotient(Box<Expression>, i64),
    Remainder(Box<Expression>, i64),
    /// Splits into digits and joins them again, with the middle one scaled.
    Digits(Box<Expression>, i64, i64, i64),
}

fn symbol(number: usize, extent: i64) -> Index {
    Index::symbol(Val::new(number), 0, extent - 1)
}

impl Expression {
    fn symbolic(&self) -> Index {
        match self {
            Self::Symbol(number) => symbol(*number, EXTENTS[*number]),
            Self::Constant(value) => Index::constant(*value),
            Self::Sum(a, b) => a.symbolic() + b.symbolic(),
            Self::Product(a, c) => a.symbolic() * *c,
            Self::Quotient(a, c) => a.symbolic() / *c,
            Self::Remainder(a, c) => a.symbolic() % *c,
            Self::Digits(x, a, b, scale) => {
                let x = x.symbolic();
                &x % *a + &x / *a % *b * (a * scale) + &x / (a * b) * (a * b)
            }
        }
    }

    fn plain(&self, at: [i64; 3]) -> i64 {
        match self {
            Self::Symbol(number) => at[*number],
            Self::Constant(value) => *value,
            Self::Sum(a, b) => a.plain(at) + b.plain(at),
            Self::Product(a, c) => a.plain(at) * c,
            Self::Quotient(a, c) => a.plain(at).div_euclid(*c),
            Self::Remainder(a, c) => a.plain(at).rem_euclid(*c),
            Self::Digits(x, a, b, scale) => {
                let x = x.plain(at);
                x + x.div_euclid(*a).rem_euclid(*b) * a * (scale - 1)
            }
        }
    }
}

/// Evaluates as the printed code does, with divisions that need a dividend that is not negative.
fn evaluate(index: &Index, at: [i64; 3]) -> i64 {
    let dividend = |x: &Index| i64::try_from(u64::try_from(evaluate(x, at)).unwrap()).unwrap();
    let term = |(atom, factor): &(Atom, i64)| match atom {
        Atom::Symbol { value, .. } => factor * at[value.index()],
        Atom::Quotient(x, divisor) => factor * (dividend(x) / divisor),
        Atom::Remainder(x, divisor) => factor * (dividend(x) % divisor),
    };
    let value = index.offset() + index.terms().iter().map(term).sum::<i64>();
    assert!((index.min()..=index.max()).contains(&value), "{value} is outside the bounds of {index:?}");
    value
}

fn expressions() -> impl Strategy<Value = Expression> {
    let leaf =
        prop_oneof![3 => (0..3usize).prop_map(Expression::Symbol), 1 => (-9..20i64).prop_map(Expression::Constant)];
    leaf.prop_recursive(6, 40, 2, |inner| {
        let boxed = inner.prop_map(Box::new);
        let factor = || prop::sample::select(vec![1i64, 2, 3, 4, 6, 8, 16]);
        prop_oneof![
            3 => (boxed.clone(), boxed.clone()).prop_map(|(a, b)| Expression::Sum(a, b)),
            2 => (boxed.clone(), prop_oneof![factor(), -4..0i64]).prop_map(|(a, c)| Expression::Product(a, c)),
            1 => (boxed.clone(), factor()).prop_map(|(a, c)| Expression::Quotient(a, c)),
            1 => (boxed.clone(), factor()).prop_map(|(a, c)| Expression::Remainder(a, c)),
            1 => (boxed, factor(), factor(), 1..3i64).prop_map(|(x, a, b, s)| Expression::Digits(x, a, b, s)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn simplifying_keeps_values_and_bounds(expression in expressions()) {
        let index = expression.symbolic();
        for point in 0..EXTENTS.iter().product() {
            let at = [point % EXTENTS[0], point / EXTENTS[0] % EXTENTS[1], point / EXTENTS[0] / EXTENTS[1]];
            prop_assert_eq!(evaluate(&index, at), expression.plain(at));
        }
    }

    #[test]
    fn a_position_survives_any_shape(shape in prop::collection::vec(1..13u64, 1..6), lanes in 0..4u32, lane in 0..8u64) {
        prop_assume!(shape.iter().any(|&extent| extent > 1));
        let lanes = 1u64 << lanes;
        let position = (symbol(0, 1000) * 64 + symbol(1, 64)) * lanes + lane % lanes;
        prop_assert_eq!(linearize(&delinearize(&position, &shape), &shape), position);
    }
}

#[test]
fn the_elements_of_one_thread_share_all_but_the_last_coordinate() {
    let first = (symbol(0, 1000) * 256 + symbol(1, 256)) * 4;
    let a = delinearize(&first, &[100, 30, 12]);
    let b = delinearize(&(first + 3), &[100, 30, 12]);
    assert_eq!(a[..2], b[..2]);
    assert_eq!((&b[2] - &a[2]).as_constant(), Some(3));
    assert_eq!(a[2].stride(), 4);
}
