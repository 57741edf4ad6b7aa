//! Our reading of budgets, and the entries that we write, against Karpenter's own `MustGetAllowedDisruptions`.

use disruption_guard_crds::{reason::Reason, status::LimitedBy};
use disruption_guard_e2e::{Run, tool};
use disruption_guard_engine::{
    cache::Pool,
    effect::{DesiredLimits, Limit, compute_timeline, find_tightest_limit},
    storage::Budget,
    time::{DAY, Span, Timestamp},
};
use jiff::SignedDuration;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

const CASES: usize = 10_000;

/// Asks Karpenter each question, and requires our answer. Most must tell an active budget from an idle one.
async fn assert_karpenter_agrees(cases: Vec<(Value, [Option<u32>; 3])>) {
    let questions: Vec<_> = cases.iter().map(|(question, _)| question.to_string()).collect();
    let program = tool("budgets", "budgets").await.unwrap();
    let answers = Run::new(program).stdin(questions.join("\n")).ok().await.unwrap();
    assert_eq!(answers.lines().count(), cases.len());
    for ((question, ours), theirs) in cases.iter().zip(answers.lines()) {
        assert_eq!(ours.map(|allowed| allowed.map_or(-1, i64::from).to_string()).join(" "), theirs, "{question}");
    }
    let share =
        |test: fn(Option<u32>) -> bool| cases.iter().filter(|(_, ours)| test(ours[0])).count() * 10 / cases.len();
    assert!(share(|n| n.is_none()) > 0 && share(|n| n == Some(0)) > 0 && share(|n| n > Some(0)) > 0);
}

fn choose_text<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(random).unwrap()
}

/// In 2027 to 2029, which has a leap day, and as often as not exactly on a minute or an hour.
fn generate_time(random: &mut StdRng) -> Timestamp {
    let grain = *[1, 60, 3600].choose(random).unwrap();
    Timestamp::UNIX_EPOCH
        + SignedDuration::from_secs(random.random_range(1_798_761_600..1_893_456_000_i64) / grain * grain)
}

fn generate_field(random: &mut StdRng, minimum: u32, maximum: u32, names: &[&str]) -> String {
    let (low, step) = (random.random_range(minimum..=maximum), random.random_range(1..8));
    let high = random.random_range(low..=maximum);
    match random.random_range(0..100) {
        0..45 => "*".into(),
        45..58 => low.to_string(),
        58..68 => format!("{low}-{high}"),
        68..74 => format!("*/{step}"),
        74..78 => format!("{low}/{step}"),
        78..82 => format!("{low}-{high}/{step}"),
        82..90 => format!(
            "{},{}",
            generate_field(random, minimum, maximum, names),
            generate_field(random, minimum, maximum, names)
        ),
        90..97 => choose_text(random, names).into(),
        97 => format!("{high}-{low}"),
        _ => choose_text(
            random,
            &[
                "?", "7", "L", "0", "60", "*/0", "1-", "*-3", "*-3-4", "1-2-3", "1/2/3", "+5", "05", "-1", "1,", ",",
                "1#2",
            ],
        )
        .into(),
    }
}

fn generate_budget(random: &mut StdRng) -> Value {
    let nodes = [format!("{}%", random.random_range(0..=100)), random.random_range(0..12).to_string(), "007".into()];
    let mut budget = json!({"nodes": nodes.choose(random)});
    if random.random_bool(0.6) {
        let reasons = ["Drifted", "Underutilized", "Empty", "Unhealthy"].into_iter().filter(|_| random.random());
        budget["reasons"] = reasons.collect();
    }
    if random.random_bool(0.85) {
        let fields = [
            generate_field(random, 0, 59, &["0", "30"]),
            generate_field(random, 0, 23, &["0", "9-17"]),
            generate_field(random, 1, 31, &["29", "30", "31", "?"]),
            generate_field(random, 1, 12, &["feb", "Feb", "jan-jun", "DEC", "apr,nov"]),
            generate_field(random, 0, 6, &["mon-fri", "SAT", "sun", "sat,sun", "sat-sun", "Mon-Wed"]),
        ];
        budget["schedule"] = match random.random_range(0..30) {
            0 | 1 => {
                choose_text(random, &["@daily", "@hourly", "@weekly", "@monthly", "@yearly", "@annually", "@midnight"])
                    .into()
            }
            2 => choose_text(random, &["0 0 31 2 *", "0 0 29 2 *", "0 0 0 * * *", "0  9 * *  1", "@daily 1"]).into(),
            _ => fields.join(" ").into(),
        };
        let (hours, minutes) = (random.random_range(0..30), random.random_range(0..90));
        let lengths =
            [format!("{hours}h"), format!("{minutes}m"), format!("{hours}h{minutes}m0s"), format!("{}h", hours * 40)];
        budget["duration"] = json!(lengths.choose(random));
    }
    budget
}

#[tokio::test]
async fn matches_karpenter_on_random_budgets() {
    let random = &mut StdRng::seed_from_u64(6);
    let cases = (0..CASES).map(|_| {
        let written: Vec<_> = (0..random.random_range(0..4)).map(|_| generate_budget(random)).collect();
        let (time, nodes) = (generate_time(random), random.random_range(0..300));
        // The answer is read off a timeline that began earlier, as the calendar's is.
        let range = Span::new(time - SignedDuration::from_mins(random.random_range(0..1500)), time + DAY / 24);
        let budgets: Vec<Budget> = serde_json::from_value(json!(written)).unwrap();
        let limits: Vec<_> = budgets.iter().map(|budget| Limit::from_budget(budget, nodes, range)).collect();
        let at =
            |reason| compute_timeline(&limits, reason, range).find(|step| step.span.contains(time)).unwrap().allowed;
        (json!({"budgets": written, "time": time, "nodes": nodes}), Reason::ALL.map(at))
    });
    assert_karpenter_agrees(cases.collect()).await;
}

#[tokio::test]
async fn matches_karpenter_on_our_entries() {
    let random = &mut StdRng::seed_from_u64(7);
    let pool = Pool::from_document(crate::objects::build_pool(json!([]))).unwrap();
    let cases = (0..CASES).map(|_| {
        let now = generate_time(random);
        let mut edges = Vec::new();
        let limits = (0..random.random_range(1..6)).map(|_| {
            let start = now + SignedDuration::from_secs(random.random_range(-3 * 86_400..7 * 86_400));
            let span = Span::new(start, start + SignedDuration::from_secs(random.random_range(1..5 * 86_400)));
            edges.extend([span.start, span.end]);
            let reasons =
                Reason::ALL.into_iter().filter(|_| random.random_bool(0.6)).chain([Reason::Underutilized]).collect();
            let source = *[LimitedBy::Window, LimitedBy::Freeze, LimitedBy::Pacing].choose(random).unwrap();
            let allowed = if source == LimitedBy::Pacing { random.random_range(1..12) } else { 0 };
            let during = (allowed < 9).then(|| span.into());
            Limit { source, allowed, reasons, during }
        });
        let mut limits: Vec<_> = limits.collect();
        let written =
            DesiredLimits { limits: limits.clone(), ..DesiredLimits::default() }.fit_budget_entries(&pool, now).budgets;
        let near = *edges.choose(random).unwrap() + SignedDuration::from_secs(random.random_range(-70..70));
        let time = near.max(now);
        for during in limits.iter_mut().filter_map(|limit| limit.during.as_mut()) {
            *during = during.list_after(now).map(Span::round_to_minutes).collect();
        }
        let expected = Reason::ALL.map(|reason| find_tightest_limit(&limits, reason, time).map(|limit| limit.allowed));
        (json!({"budgets": written, "time": time, "nodes": 40}), expected)
    });
    assert_karpenter_agrees(cases.collect()).await;
}
