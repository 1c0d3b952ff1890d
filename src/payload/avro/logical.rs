//! How numbers and bytes are spelled in JSON. Each spelling reads back as exactly what it was.

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use serde_json::Value;

use crate::model::envelope::Guid;

const NANOS_A_DAY: i128 = 86_400_000_000_000;
/// About 600 digits. Printing takes quadratic time, so a longer one stays bytes.
const LONGEST_DECIMAL: usize = 256;

/// What an integer counts. Each holds the nanoseconds in one unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Count {
    Plain,
    Date,
    Time(i128),
    Timestamp(i128),
    LocalTimestamp(i128),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    Binary,
    Text,
    Uuid,
    Decimal { scale: usize, precision: usize },
}

impl Count {
    /// What is no date or time stays a number.
    pub fn show(self, number: i64) -> Value {
        let instant = |unit: i128| Timestamp::from_nanosecond(i128::from(number) * unit).ok();
        let local = |unit| instant(unit).map(|it| Offset::UTC.to_datetime(it));
        let text = match self {
            Self::Plain => None,
            Self::Date => local(NANOS_A_DAY).map(|it| it.date().to_string()),
            Self::Time(unit) => local(unit).filter(|it| it.date() == EPOCH).map(|it| it.time().to_string()),
            Self::Timestamp(unit) => instant(unit).map(|it| it.to_string()),
            Self::LocalTimestamp(unit) => local(unit).map(|it| it.to_string()),
        };
        text.map_or(number.into(), Value::String)
    }

    /// `None` also for a time that is finer than its unit.
    pub fn parse(self, value: &Value) -> Option<i64> {
        let Some(text) = value.as_str() else { return value.as_i64() };
        let utc = |local: civil::DateTime| Offset::UTC.to_timestamp(local).ok();
        let (instant, unit) = match self {
            Self::Plain => return None,
            Self::Date => (utc(text.parse::<civil::Date>().ok()?.into())?, NANOS_A_DAY),
            Self::Time(unit) => (utc(EPOCH.to_datetime(text.parse().ok()?))?, unit),
            Self::Timestamp(unit) => (text.parse().ok()?, unit),
            Self::LocalTimestamp(unit) => (utc(text.parse().ok()?)?, unit),
        };
        i64::try_from(instant.as_nanosecond() / unit).ok().filter(|_| instant.as_nanosecond() % unit == 0)
    }
}

const EPOCH: civil::Date = civil::date(1970, 1, 1);

impl Content {
    pub fn show(self, bytes: &[u8]) -> Value {
        match (self, bytes.try_into()) {
            (Self::Text, _) => String::from_utf8_lossy(bytes).into(),
            (Self::Uuid, Ok(bytes)) => Guid(bytes).to_string().into(),
            (Self::Decimal { scale, .. }, _) if bytes.len().max(scale) <= LONGEST_DECIMAL => {
                BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale as i64).to_plain_string().into()
            }
            (Self::Binary, _) => BASE64_STANDARD.encode(bytes).into(),
            _ => serde_json::json!({"base64": BASE64_STANDARD.encode(bytes)}),
        }
    }

    /// `size` is that of a `fixed`. A decimal with too many digits is refused, never rounded.
    pub fn parse(self, value: &Value, size: Option<usize>) -> Option<Vec<u8>> {
        let bytes = match (self, value) {
            (Self::Text, _) => value.as_str()?.into(),
            (Self::Binary, _) => BASE64_STANDARD.decode(value.as_str()?).ok()?,
            (_, Value::Object(it)) => BASE64_STANDARD.decode(it.get("base64")?.as_str()?).ok()?,
            (Self::Uuid, _) => value.as_str()?.parse::<Guid>().ok()?.0.into(),
            (Self::Decimal { scale, precision }, _) => {
                let text = value.as_str().map(str::to_owned).or(value.as_i64().map(|it| it.to_string()))?;
                let is_plain = text.len().max(scale) <= 4 * LONGEST_DECIMAL && !text.contains(['e', 'E']);
                let given: BigDecimal = text.parse().ok().filter(|_| is_plain)?;
                let scaled = Some(given.with_scale(scale as i64)).filter(|it| *it == given)?;
                let digits = Some(scaled).filter(|it| it.digits() <= precision as u64)?.into_bigint_and_exponent().0;
                let bytes = digits.to_signed_bytes_be();
                let sign = if bytes[0] >= 0x80 { 0xff } else { 0 };
                [vec![sign; size.unwrap_or(0).saturating_sub(bytes.len()).min(LONGEST_DECIMAL)], bytes].concat()
            }
        };
        size.is_none_or(|size| size == bytes.len()).then_some(bytes)
    }
}

/// JSON has no numbers for NaN and the infinities, so those are text.
pub(super) fn show_float(digits: impl ToString) -> Value {
    let text = digits.to_string();
    text.parse().ok().and_then(serde_json::Number::from_f64).map_or(Value::String(text), Value::Number)
}

pub(super) fn parse_float<F: std::str::FromStr>(value: &Value) -> Option<F> {
    value.as_str().map_or_else(|| value.to_string().parse().ok(), |text| text.parse().ok())
}
