//! Running a graph on ggml's threads, with our steps in the places of some of its nodes.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use zendnnl::{Context, internal};
use zendnnl_runtime::Team;
use zendnnl_settings::call::CallLog;
use zendnnl_settings::log::{self, Level, Module};

use crate::host::ggml;
use crate::node::Node;
use crate::ops::{self, Step};
use crate::{backend, sys};

/// ggml's own limit. If it had more, the rest would stay idle in our steps.
const MAX_THREADS: usize = 512;
/// The most that a matmul needs. Scratch memory that grew by steps would leave holes in llama.cpp's heap.
const SCRATCH_BYTES: usize = 4 << 20;
/// How far a matmul is moved at most. The projections of one attention are closer than this.
const MAX_MOVE: usize = 32;

/// What a back end keeps from one graph to the next.
pub struct Runner {
    team: Arc<Team>,
    context: Context,
    /// A custom node that calls [`enter`]. Each run gets a copy.
    custom: sys::ggml_tensor,
}

/// Steps with no work of ggml's between them. They take one custom node, and so only one of ggml's barriers.
struct Run<'a> {
    steps: &'a [(Step<'a>, &'a [Node<'a>])],
    runner: &'a Runner,
    is_done: AtomicBool,
    has_failed: &'a AtomicBool,
}

impl Runner {
    pub fn new() -> Self {
        let (ggml, team) = (ggml(), Arc::new(Team::new(MAX_THREADS)));
        // SAFETY: the context has room for one tensor without data, which is copied out before it is freed.
        let mut custom = unsafe {
            let memory = sys::ggml_init_params {
                mem_size: ggml.ggml_tensor_overhead(),
                mem_buffer: null_mut(),
                no_alloc: true,
            };
            let context = ggml.ggml_init(memory);
            let (f32, threads) = (sys::GGML_TYPE_F32, sys::GGML_N_TASKS_MAX);
            let custom = *ggml.ggml_custom_4d(
                context,
                f32,
                1,
                1,
                1,
                1,
                null_mut(),
                0,
                Some(enter),
                threads,
                null_mut(),
            );
            ggml.ggml_free(context);
            custom
        };
        custom.flags |= sys::GGML_TENSOR_FLAG_COMPUTE as i32;
        Self { context: backend::context(Some(team.clone())), team, custom }
    }

    /// Has `on_stock` compute the graph, whose list of nodes is changed meanwhile.
    ///
    /// # Safety
    /// The graph is ready to be computed, and nothing else uses it or this runner.
    pub unsafe fn compute(
        &self,
        graph: *mut sys::ggml_cgraph,
        on_stock: impl FnOnce() -> sys::ggml_status,
    ) -> sys::ggml_status {
        // SAFETY: the caller says so. ggml does not change the descriptions of tensors while it computes.
        let (originals, (places, nodes)) = unsafe { (list(graph).to_vec(), computed_nodes(graph)) };
        // An error can wait: a step that needs the memory asks for it again, and reports that.
        _ = internal::machine(&self.context).executor.reserve(SCRATCH_BYTES);

        let (mut steps, mut ranges, mut next) = (Vec::new(), Vec::new(), 0);
        while next < nodes.len() {
            let (first_step, first_node) = (steps.len(), next);
            while let Some((step, count)) = Step::starting(&nodes[next..]) {
                steps.push((step, &nodes[next..][..count]));
                next += count;
            }
            if next > first_node {
                ranges.push((first_step..steps.len(), &places[first_node..next]));
            }
            next += 1;
        }

        let has_failed = &AtomicBool::new(false);
        let run = |steps| Run { steps, runner: self, is_done: AtomicBool::new(false), has_failed };
        let runs: Vec<_> = ranges.iter().map(|(range, _)| run(&steps[range.clone()])).collect();
        let stand_in = |run: &Run<'_>| sys::ggml_tensor {
            extra: std::ptr::from_ref(run).cast_mut().cast(),
            ..self.custom
        };
        let mut stand_ins: Vec<_> = runs.iter().map(stand_in).collect();
        // It takes the places of a run's other nodes, and ggml skips it.
        let mut empty = sys::ggml_tensor { op: sys::GGML_OP_NONE, ..self.custom };

        // SAFETY: the stand-ins and their runs outlive their time in the list.
        let status = unsafe {
            let (changed, empty) = (list(graph), &raw mut empty);
            for ((_, places), stand_in) in ranges.iter().zip(&mut stand_ins) {
                places.iter().for_each(|&place| changed[place] = empty);
                changed[places[0]] = stand_in;
            }
            let status = on_stock();
            list(graph).copy_from_slice(&originals);
            status
        };
        if has_failed.load(Relaxed) { sys::GGML_STATUS_FAILED } else { status }
    }
}

/// Each of ggml's threads calls this for a custom node.
unsafe extern "C" fn enter(node: *mut sys::ggml_tensor, thread: c_int, threads: c_int, _: *mut c_void) {
    // SAFETY: the node is a stand-in. Only thread 0 looks at the steps.
    let run = unsafe { &*(*node).extra.cast::<Run<'_>>() };
    run.runner.team.enter(thread as usize, &run.is_done, || {
        let context = run.runner.context.limited_to(threads as usize);
        for (step, nodes) in run.steps.iter().take_while(|_| !run.has_failed.load(Relaxed)) {
            let label = || nodes.iter().map(Node::to_string).collect::<Vec<_>>().join(" + ");
            let call_log = CallLog::start();
            // SAFETY: ggml has computed every node before these, and waits with the next. A panic must not reach it.
            match catch_unwind(AssertUnwindSafe(|| unsafe { step.run(&context) })) {
                Ok(Ok(execution)) => {
                    call_log.into_iter().for_each(|log| log.finish(&label(), &execution.into()))
                }
                Ok(Err(error)) => {
                    log::write(Module::Api, Level::Error, format_args!("{}: {error}", label()));
                    run.has_failed.store(true, Relaxed);
                }
                Err(_) => run.has_failed.store(true, Relaxed),
            }
        }
    });
}

/// Brings together the matmuls that read the same activations, such as those for Q, K and V, so that they make one step.
///
/// # Safety
/// Nothing else uses the graph, and ggml has yet to give its nodes their memory.
pub unsafe fn reorder(graph: *mut sys::ggml_cgraph) {
    // SAFETY: the caller says so.
    let (list, node) = (unsafe { list(graph) }, |tensor: *mut sys::ggml_tensor| unsafe { Node::new(tensor) });
    let operands = |node: Node<'static>| {
        let is_matmul = node.op() == b"MUL_MAT" && ops::is_taken(node);
        Some([node.source(0)?, node.source(1)?]).filter(|[weights, _]| is_matmul && weights.op() == b"NONE")
    };
    for first in 0..list.len() {
        let Some([_, input]) = operands(node(list[first])) else { continue };
        let later = &mut list[first + 1..];
        let reads_input =
            |&other: &_| node(other).source(1) == Some(input) && operands(node(other)).is_some();
        let Some(distance) = later.iter().take(MAX_MOVE).position(reads_input) else { continue };
        // A node that works in place is a view of what it overwrites.
        let read = operands(node(later[distance])).into_iter().flatten().map(Node::root);
        let overwrites =
            |other: Node<'_>| other.is_computed() && read.clone().any(|root| other.root() == root);
        if !later[..distance].iter().any(|&other| overwrites(node(other))) {
            later[..=distance].rotate_right(1);
        }
    }
}

/// The nodes that have work to do, and their places in the list.
unsafe fn computed_nodes<'a>(graph: *mut sys::ggml_cgraph) -> (Vec<usize>, Vec<Node<'a>>) {
    // SAFETY: the list holds the graph's tensors.
    let nodes = unsafe { list(graph).iter().map(|&tensor| Node::new(tensor)) };
    nodes.enumerate().filter(|(_, node)| node.is_computed()).unzip()
}

/// The graph's nodes, in their order. Only ggml's public functions are used, as the graph's own layout is private.
unsafe fn list<'a>(graph: *mut sys::ggml_cgraph) -> &'a mut [*mut sys::ggml_tensor] {
    // SAFETY: the list has so many entries, and the caller has the graph to itself.
    unsafe {
        match ggml().ggml_graph_n_nodes(graph) as usize {
            0 => &mut [],
            count => std::slice::from_raw_parts_mut(ggml().ggml_graph_nodes(graph), count),
        }
    }
}
