//! Properties of the model, on random programs with a fixed seed.

use super::timers::Timers;
use super::*;
use crate::config::{Clock, Config};
use crate::event::{Hold, Wait, Waker};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn settings() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    }
}

fn model(seed: u64, clock: Clock) -> Model {
    let mut model = Model::default();
    let config = Config {
        seed,
        steering: Steering::NONE,
        entropy: None,
        start: std::time::UNIX_EPOCH,
        clock,
        time_limit: None,
        outside_patience: None,
        children: Default::default(),
        latency: Default::default(),
        deny_leaks: false,
        trace: true,
        notices: 2,
        name: None,
    };
    model.restart(&config, 0);
    model
}

fn decide(model: &mut Model, surroundings: &mut Fixed) -> Step {
    std::iter::repeat_with(|| model.decide(surroundings)).find(|&step| step != Step::Again).unwrap()
}

#[derive(Default)]
struct Fixed {
    on_its_way: Option<Hold>,
    outside: Option<Hold>,
}

impl Surroundings for Fixed {
    fn has_signal(&self) -> bool {
        false
    }
    fn collect(&mut self, _: &mut Model) {}

    fn on_its_way(&mut self, _: &mut Model) -> Option<Hold> {
        self.on_its_way
    }

    fn outside(&mut self, _: &mut Model) -> Option<Hold> {
        self.outside
    }

    fn others(&mut self, model: &mut Model) -> Option<Step> {
        (model.elsewhere.deadline == model.now()).then_some(Step::HandOver)
    }

    fn is_stale(&mut self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Wait { key: u64, timeout: Option<u64> },
    Wake { key: u64, most: u32 },
    Idle,
    Yield,
    Pass(u64),
}

fn programs() -> impl Strategy<Value = Vec<Vec<Action>>> {
    let action = prop_oneof![
        4 => (0..4_u64, proptest::option::weighted(0.8, 1..9_u64)).prop_map(|(key, timeout)| Action::Wait { key, timeout }),
        3 => (1..4_u64, 1..4_u32).prop_map(|(key, most)| Action::Wake { key, most }),
        1 => Just(Action::Idle),
        1 => Just(Action::Yield),
        1 => (0..20_u64).prop_map(Action::Pass),
    ];
    vec(vec(action, 0..12), 1..10)
}

/// What a simple observer knows of one thread.
#[derive(Default)]
struct Shadow {
    next: usize,
    block: Option<Block>,
    /// When it was woken by a wake, or came due.
    woken: bool,
    has_ended: bool,
}

/// Runs the program to its end, checking each step, and returns the order in which threads ran.
fn check(program: &[Vec<Action>], seed: u64) -> Vec<Id> {
    check_on(&mut model(seed, Clock::Exact), program)
}

fn check_on(model: &mut Model, program: &[Vec<Action>]) -> Vec<Id> {
    (1..program.len()).for_each(|_| _ = model.spawn());
    let mut shadows: Vec<Shadow> = program.iter().map(|_| Shadow::default()).collect();
    let (mut waiting, mut order) = (Vec::<(u64, usize)>::new(), Vec::new());
    loop {
        let (id, before) = (model.current as usize, model.time.now);
        if let Some(block) = shadows[id].block.take() {
            waiting.retain(|&(_, waiter)| waiter != id);
            match model.resume(&block) {
                Some(Waker::Thread(_)) => assert!(shadows[id].woken, "a wake came from nowhere"),
                waker => {
                    assert!(!shadows[id].woken, "a wake was lost");
                    assert!(
                        waker == Some(Waker::Idle) || block.deadline.at <= before,
                        "it timed out early"
                    );
                }
            }
        }
        let action = program[id].get(shadows[id].next).copied();
        shadows[id].next += 1;
        let block = |model: &mut Model, shadow: &mut Shadow, block: Block| {
            (shadow.block, shadow.woken) = (Some(block), false);
            model.block(&block);
        };
        match action {
            None => {
                shadows[id].has_ended = true;
                model.end();
            }
            Some(Action::Wait { key, timeout }) => {
                let deadline = timeout.map_or(Deadline::NONE, |span| model.time.after(span));
                if key == 0 && model.decide_for_sleep(deadline.at, &mut Fixed::default()) {
                    assert!(
                        deadlines(&shadows).all(|other| other > model.time.now),
                        "a deadline was skipped"
                    );
                    assert_eq!(model.time.now, deadline.at);
                    continue;
                }
                block(model, &mut shadows[id], Block::new(Wait::Futex, Key(key), deadline));
                waiting.push((key, id));
            }
            Some(Action::Idle) => {
                block(model, &mut shadows[id], Block::new(Wait::Idle, Key::IDLE, Deadline::NONE))
            }
            Some(Action::Yield) => model.step_aside(),
            Some(Action::Wake { key, most }) => {
                let first: Vec<_> = waiting
                    .iter()
                    .copied()
                    .filter(|entry| entry.0 == key)
                    .take(most as usize)
                    .collect();
                assert_eq!(model.wake(Key(key), !0, most, Waker::Thread(0)) as usize, first.len());
                first.iter().for_each(|&(_, waiter)| shadows[waiter].woken = true);
                waiting.retain(|entry| !first.contains(entry));
                continue;
            }
            Some(Action::Pass(span)) => {
                let next = deadlines(&shadows).filter(|&at| at > before).min().unwrap_or(NEVER);
                assert_eq!(model.pass(span, Passage::Loop, &mut Fixed::default()), Step::Run);
                assert!(
                    (before..=next).contains(&model.time.now),
                    "a busy loop crossed a deadline"
                );
                continue;
            }
        }
        if !model.has_runnable() {
            let has_idler = shadows
                .iter()
                .any(|shadow| shadow.block.is_some_and(|block| block.wait == Wait::Idle));
            let next = deadlines(&shadows).min().filter(|&at| at != NEVER);
            if decide(model, &mut Fixed::default()) == Step::Stuck {
                assert!(next.is_none() && !has_idler, "a false deadlock");
                assert!(
                    shadows.iter().all(|shadow| shadow.has_ended || !shadow.woken),
                    "a wake was lost"
                );
                break;
            }
            assert_eq!(Some(model.time.now), if has_idler { Some(before) } else { next });
        }
        model.current = model.pick();
        order.push(model.current);
    }
    assert!(model.log.events().map(|event| event.at).is_sorted(), "time ran backwards");
    order
}

fn deadlines(shadows: &[Shadow]) -> impl Iterator<Item = u64> {
    shadows
        .iter()
        .filter(|shadow| !shadow.woken)
        .filter_map(|shadow| Some(shadow.block?.deadline.at))
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn time_only_moves_on_no_wake_is_lost_and_no_deadline_is_skipped(program in programs(), seed in 0..50_u64) {
        check(&program, seed);
    }

    #[test]
    fn a_seed_fixes_the_schedule(program in programs(), seed: u64) {
        prop_assert_eq!(check(&program, seed), check(&program, seed));
    }

    #[test]
    fn timers_fire_by_deadline_and_then_as_set(
        changes in vec((0..40_u32, proptest::option::weighted(0.7, (100..120_u64, any::<bool>()))), 0..200),
        step in -15..15_i128,
    ) {
        let (mut timers, mut expected) = (Timers::default(), Vec::new());
        for (slot, setting) in changes {
            timers.cancel(slot);
            expected.retain(|&(_, other)| other != slot);
            if let Some((at, is_calendar)) = setting {
                timers.set(slot, Deadline { at, scale: if is_calendar { Scale::Calendar } else { Scale::Monotonic } });
                expected.push(((at as i128 - if is_calendar { step } else { 0 }) as u64, slot));
            }
        }
        timers.step_calendar(step, |_| true);
        expected.sort_by_key(|&(at, _)| at);
        let fired = std::iter::from_fn(|| (timers.earliest() != NEVER).then(|| (timers.earliest(), timers.pop())));
        prop_assert_eq!(fired.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_reading_names_the_time_that_it_was_taken(now in 0..NEVER, start in -(1_i64 << 40)..1 << 40, nanos in 0..SECOND as i64) {
        let time = time::Time::starting(Stamp { seconds: start, nanos }, now);
        for scale in [Scale::Monotonic, Scale::Calendar] {
            prop_assert_eq!(time.until(scale, time.read(scale)).at, now);
        }
    }
}

#[test]
fn the_steps_of_the_rule_come_in_order() {
    let mut model = model(0, Clock::Exact);
    let (idler, idle) = (model.spawn(), Block::new(Wait::Idle, Key::IDLE, Deadline::NONE));
    model.block(&Block::new(Wait::Sleep, Key::NONE, Deadline::at(SECOND)));
    model.current = model.pick();
    model.block(&idle);

    let mut surroundings = Fixed { on_its_way: Some(Hold::Traffic), outside: Some(Hold::Child(1)) };
    assert_eq!(decide(&mut model, &mut surroundings), Step::Pause(Hold::Traffic));
    surroundings.on_its_way = None;
    assert_eq!((decide(&mut model, &mut surroundings), model.pick()), (Step::Run, idler));
    model.end();
    assert_eq!(
        (decide(&mut model, &mut surroundings), model.time.now),
        (Step::Follow(Hold::Child(1)), 0)
    );
    surroundings.outside = None;
    assert_eq!(
        (decide(&mut model, &mut surroundings), model.pick(), model.time.now),
        (Step::Run, ROOT, SECOND)
    );
    assert_eq!(decide(&mut model, &mut surroundings), Step::Stuck);
}

#[test]
fn the_clock_stops_at_the_deadline_of_another_process() {
    let mut model = model(0, Clock::Exact);
    let mut surroundings = Fixed::default();
    model.elsewhere.deadline = 5;
    assert!(!model.decide_for_sleep(SECOND, &mut surroundings));
    model.block(&Block::new(Wait::Sleep, Key::NONE, Deadline::at(SECOND)));
    assert_eq!((decide(&mut model, &mut surroundings), model.now()), (Step::HandOver, 5));
    model.elsewhere.deadline = NEVER;
    assert_eq!((decide(&mut model, &mut surroundings), model.now()), (Step::Run, SECOND));
}

#[test]
fn a_loop_reaches_a_deadline_only_when_nothing_else_may_come_first() {
    let mut model = model(0, Clock::Exact);
    model.spawn();
    model.block(&Block::new(Wait::Sleep, Key::NONE, Deadline::at(10)));
    model.current = model.pick();

    let mut surroundings = Fixed { on_its_way: Some(Hold::Traffic), ..Fixed::default() };
    assert_eq!(model.pass(20, Passage::Loop, &mut surroundings), Step::Pause(Hold::Traffic));
    surroundings = Fixed { outside: Some(Hold::Child(1)), ..Fixed::default() };
    model.pass(20, Passage::Loop, &mut surroundings);
    assert_eq!((model.now(), model.follows_cpu()), (0, true));
    model.pass(20, Passage::Real(Hold::Child(1)), &mut surroundings);
    assert_eq!((model.now(), model.has_runnable()), (10, true));
}

/// The CPU time that the current thread uses, a millisecond at a time, until a deadline has come.
fn compute_past_deadline(model: &mut Model, cores: u64) -> u64 {
    let mut used = 0;
    while model.headroom() != NEVER {
        used += MILLISECOND;
        if let Some((span, why)) = model.charge(MILLISECOND, true, cores) {
            model.pass(span, why, &mut Fixed::default());
        }
    }
    used
}

#[test]
fn only_the_first_sleep_beside_a_computation_waits_for_the_allowance() {
    let mut model = model(0, Clock::Exact);
    let mut costs = [0; 3];
    for cost in &mut costs {
        model.set_alarm(0, model.time.after(MILLISECOND));
        *cost = compute_past_deadline(&mut model, 1) / MILLISECOND;
    }
    assert_eq!(costs, [5002, 1, 1]);
    assert!(model.decide_for_sleep(SECOND, &mut Fixed::default()));
    model.set_alarm(0, model.time.after(MILLISECOND));
    assert_eq!(compute_past_deadline(&mut model, 1), 252 * MILLISECOND);
}

#[test]
fn a_sleeper_does_not_change_the_pace_of_parallel_workers() {
    let cost = |has_sleeper: bool| {
        let mut model = model(0, Clock::Ticking);
        let _workers = [model.spawn(), model.spawn()];
        let wait = if has_sleeper { Wait::Sleep } else { Wait::Futex };
        model.block(&Block::new(wait, Key::NONE, Deadline::at(SECOND)));
        model.current = model.pick();
        compute_past_deadline(&mut model, 2)
    };
    assert_eq!(cost(true), cost(false));
    assert_eq!(cost(true) / SECOND, 2);
}
