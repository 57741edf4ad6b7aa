//! Amounts of CPU, memory and other resources, each counted in thousandths of its unit.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, de};

use crate::storage::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity(pub i64);

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", 1024.),
    ("Mi", 1_048_576.),
    ("Gi", 1_073_741_824.),
    ("Ti", 1_099_511_627_776.),
    ("Pi", 1_125_899_906_842_624.),
    ("Ei", 1_152_921_504_606_846_976.),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let suffixed = SUFFIXES.iter().find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
        let (number, scale) = suffixed.unwrap_or((text, 1.));
        // The API server accepts any exponent. One that overflows parses as infinity, and the quantity saturates.
        let has_digits = number.contains(|character: char| character.is_ascii_digit());
        number.parse::<f64>().ok().filter(|_| has_digits).map(|number| Self::from_units(number * scale))
    }

    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates, far above any machine's size")]
    fn from_units(units: f64) -> Self {
        Self((units * 1000.).round() as i64)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1000 << 30, "Gi"), (1000 << 20, "Mi"), (1000, "")];
        let exact = units.into_iter().find(|(scale, _)| self.0 >= *scale && self.0 % scale == 0);
        let (scale, suffix) = exact.unwrap_or((1, "m"));
        write!(f, "{}{suffix}", self.0 / scale)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a quantity such as 500m or 2Gi")]
        enum RawQuantity {
            Text(Name),
            Number(f64),
        }
        match RawQuantity::deserialize(deserializer)? {
            RawQuantity::Number(units) => Ok(Self::from_units(units)),
            RawQuantity::Text(text) => Self::parse(&text)
                .ok_or_else(|| de::Error::custom(format!("{text:?} is not a quantity such as 500m or 2Gi"))),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub struct Resources(BTreeMap<Name, Quantity>);

impl Resources {
    pub fn get(&self, resource: &str) -> i64 {
        self.0.get(resource).map_or(0, |quantity| quantity.0)
    }

    pub fn contains(&self, resource: &str) -> bool {
        self.0.contains_key(resource)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(resource, quantity)| (resource.as_str(), quantity.0))
    }

    pub fn is_zero(&self) -> bool {
        self.iter().all(|(_, amount)| amount == 0)
    }

    /// Adds `times` copies of `other`. A negative `times` subtracts.
    pub fn add(&mut self, other: &Self, times: i64) {
        self.combine(other, |ours, theirs| ours.saturating_add(theirs.saturating_mul(times)));
    }

    /// Raises each resource to at least its amount in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    /// Copies from `other` the resources that `self` lacks.
    pub fn fill_missing(&mut self, other: &Self) {
        for (resource, quantity) in &other.0 {
            self.0.entry(resource.clone()).or_insert(*quantity);
        }
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(i64, i64) -> i64) {
        for (resource, theirs) in &other.0 {
            let ours = self.0.entry(resource.clone()).or_default();
            ours.0 = operation(ours.0, theirs.0);
        }
    }
}

impl<'a> FromIterator<(&'a str, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(amounts: I) -> Self {
        Self(amounts.into_iter().map(|(resource, amount)| (resource.into(), Quantity(amount))).collect())
    }
}
