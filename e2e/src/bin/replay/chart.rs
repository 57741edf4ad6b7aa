//! Ready pods over time, one panel for each arm, all on the same scales. Time with a service down is shaded.

use disruption_guard_e2e::Sample;
use disruption_guard_e2e::incidents::{Outcome, seconds_between};

const WIDTH: usize = 820;
const LEFT: usize = 50;
const PLOT_WIDTH: usize = 740;
const TOP: usize = 44;
const PANEL: usize = 128;
const PLOT_HEIGHT: usize = 84;

struct Scales {
    seconds: usize,
    pods: usize,
}

impl Scales {
    fn x(&self, second: usize) -> usize {
        LEFT + second.min(self.seconds) * PLOT_WIDTH / self.seconds
    }

    fn y(&self, pods: usize) -> usize {
        PLOT_HEIGHT - pods * PLOT_HEIGHT / self.pods
    }
}

fn to_second(outcome: &Outcome, sample: &Sample) -> usize {
    seconds_between(outcome.reading.began, sample.at).try_into().unwrap_or(0)
}

pub fn render_ready_pods(outcomes: &[Outcome]) -> String {
    let longest = outcomes.iter().map(|outcome| to_second(outcome, &outcome.reading.last())).max().unwrap_or(0);
    let most = outcomes.iter().flat_map(|outcome| &outcome.reading.samples).map(|sample| sample.ready).max();
    let scales = Scales { seconds: (longest + 1).next_multiple_of(30), pods: most.unwrap_or(0).max(1) };
    let height = TOP + PANEL * outcomes.len() + 24;
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="12" fill="#24292f">"##
        ),
        "<title>Ready pods while Karpenter consolidates a pool</title>".to_owned(),
        format!(r##"<rect width="{WIDTH}" height="{height}" fill="#fff"/>"##),
        format!(
            r#"<text x="{LEFT}" y="24" font-size="16" font-weight="bold">Ready pods while Karpenter consolidates a pool</text>"#
        ),
        format!(
            r##"<text x="{}" y="24" text-anchor="end" fill="#cf222e">shaded: a service has no Ready pod</text>"##,
            LEFT + PLOT_WIDTH
        ),
    ];
    for (index, outcome) in outcomes.iter().enumerate() {
        parts.push(format!(r#"<g transform="translate(0 {})">"#, TOP + PANEL * index + 30));
        parts.extend(render_panel(outcome, &scales));
        parts.push("</g>".to_owned());
    }
    let ticks = (0..=scales.seconds).step_by(30 * scales.seconds.div_ceil(360));
    parts.extend(ticks.map(|tick| {
        format!(r#"<text x="{}" y="{}" text-anchor="middle">{tick} s</text>"#, scales.x(tick), height - 18)
    }));
    parts.push("</svg>\n".to_owned());
    parts.join("\n")
}

fn render_panel(outcome: &Outcome, scales: &Scales) -> Vec<String> {
    let reading = &outcome.reading;
    let x = |sample| scales.x(to_second(outcome, sample));
    let mut parts = vec![format!(
        r#"<text x="{LEFT}" y="-8"><tspan font-weight="bold">{}:</tspan> services down: {}, for {} s in all; {} nodes to {} in {} s</text>"#,
        outcome.arm.title(),
        reading.down.len(),
        reading.seconds_down(),
        reading.at(reading.began).nodes,
        reading.last().nodes,
        to_second(outcome, &reading.last()),
    )];
    let mut changes = reading.samples.iter().collect::<Vec<_>>();
    changes.dedup_by_key(|sample| sample.down > 0);
    for outage in changes.windows(2).filter(|pair| pair[0].down > 0) {
        let (left, width) = (x(outage[0]), (x(outage[1]) - x(outage[0])).max(1));
        parts.push(format!(r##"<rect x="{left}" width="{width}" height="{PLOT_HEIGHT}" fill="#ffcecb"/>"##));
    }
    let all = reading.at(reading.began).ready;
    for pods in [0, all / 2, all] {
        let y = scales.y(pods);
        parts.push(format!(r##"<path d="M{LEFT} {y}h{PLOT_WIDTH}" stroke="#d0d7de"/>"##));
        parts.push(format!(r#"<text x="{}" y="{}" text-anchor="end">{pods}</text>"#, LEFT - 6, y + 4));
    }
    let mut steps: Vec<_> = reading.samples.iter().map(|sample| (x(sample), scales.y(sample.ready))).collect();
    steps.dedup_by_key(|(_, y)| *y);
    let line = steps.iter().map(|(x, y)| format!("H{x}V{y}")).collect::<Vec<_>>().concat();
    let colour = if outcome.arm.is_guarded() { "#1a7f37" } else { "#57606a" };
    let (start, end) = (scales.y(all), LEFT + PLOT_WIDTH);
    parts.push(format!(r#"<path d="M{LEFT} {start}{line}H{end}" fill="none" stroke="{colour}" stroke-width="2"/>"#));
    parts
}
