//! The CPUs that a process had before its OpenMP runtime bound its threads.
//!
//! With `OMP_PROC_BIND`, libgomp binds the main thread to one place as it is loaded, and every later thread inherits
//! that. Only its list of places still says what the process was given.

use std::arch::asm;
use std::collections::BTreeSet;
use std::ffi::{CString, c_int, c_void};

use super::cpus::Mask;

/// Unless one of these variables is set, no OpenMP runtime binds threads.
const VARIABLES: [&str; 4] = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

/// All the places of the runtime that bound a thread to `mask`, or if none did, `mask`.
pub fn unbound(mask: Mask, is_main_thread: bool) -> Mask {
    if VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
        return mask;
    }
    // A runtime gives the main thread its first place. If it is on another, someone else put it there.
    let candidates = if is_main_thread { 1 } else { usize::MAX };
    let [gnu, llvm] = loaded_runtimes();
    // Any query initialises LLVM's or Intel's runtime, which aborts if another copy was initialised first.
    // The linked runtime may be one of those.
    let may_ask_all = llvm.len() <= 1;
    let linked = Runtime::linked().filter(|_| may_ask_all).into_iter().map(|runtime| runtime.places());
    let loaded =
        gnu.iter().chain(llvm.iter().filter(|_| may_ask_all)).filter_map(|path| places_of_library(path));
    let mut lists = linked.chain(loaded);
    let places = lists.find(|places| places.iter().take(candidates).any(|place| *place == mask));
    places.into_iter().flatten().fold(mask, Mask::or)
}

type CountCpus = unsafe extern "C" fn(place: c_int) -> c_int;
type ListCpus = unsafe extern "C" fn(place: c_int, cpus: *mut c_int);

struct Runtime {
    count_cpus: CountCpus,
    list_cpus: ListCpus,
}

/// The address of a function, or null if the program has none. Stable Rust has no other way to a weak symbol.
macro_rules! weak {
    ($name:literal) => {{
        let address: *mut c_void;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: this only reads an entry of the global offset table.
        unsafe {
            asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, preserves_flags, readonly),
            );
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: this only reads an entry of the global offset table.
        unsafe {
            asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(nostack, preserves_flags, readonly),
            );
        }
        address
    }};
}

impl Runtime {
    /// The one that the program is linked with. `dlsym` would miss a static one.
    fn linked() -> Option<Self> {
        let (count_cpus, list_cpus) = (weak!("omp_get_place_num_procs"), weak!("omp_get_place_proc_ids"));
        // SAFETY: these are the two functions, and what the loader binds a symbol to stays loaded.
        unsafe { Self::new(count_cpus, list_cpus) }
    }

    /// # Safety
    /// Each address is null or that of OpenMP's function, which stays loaded while the result lives.
    unsafe fn new(count_cpus: *mut c_void, list_cpus: *mut c_void) -> Option<Self> {
        // SAFETY: the types are those that OpenMP 4.5 gives the functions, and null is `None`.
        unsafe {
            Some(Self {
                count_cpus: std::mem::transmute::<*mut c_void, Option<CountCpus>>(count_cpus)?,
                list_cpus: std::mem::transmute::<*mut c_void, Option<ListCpus>>(list_cpus)?,
            })
        }
    }

    fn places(&self) -> Vec<Mask> {
        let place = |index| {
            // SAFETY: any index is allowed. Past the last place the answer is zero.
            let count =
                usize::try_from(unsafe { (self.count_cpus)(index) }).ok().filter(|&count| count > 0)?;
            let mut cpus = vec![0; count];
            // SAFETY: there is room for as many CPUs as the place has.
            unsafe { (self.list_cpus)(index, cpus.as_mut_ptr()) };
            Some(Mask::new(cpus.into_iter().map(|cpu| cpu as usize)))
        };
        (0..).map_while(place).collect()
    }
}

/// The copies of GCC's runtime among the loaded libraries, and those of LLVM's or Intel's.
/// Python's wheels each bring one, as `libgomp-HASH.so`, and load it locally.
fn loaded_runtimes() -> [Vec<String>; 2] {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let paths: BTreeSet<_> = maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    let named = |names: &[&str]| -> Vec<String> {
        let is_named = |path: &&&str| {
            path.rsplit('/')
                .next()
                .and_then(|file| file.split(['.', '-']).next())
                .is_some_and(|stem| names.contains(&stem))
        };
        paths.iter().filter(is_named).map(|&path| path.into()).collect()
    };
    [named(&["libgomp"]), named(&["libomp", "libiomp5"])]
}

fn places_of_library(path: &str) -> Option<Vec<Mask>> {
    let path = CString::new(path).ok()?;
    // SAFETY: with `RTLD_NOLOAD` no new code runs. The handle keeps the functions loaded until it is closed.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let runtime = Runtime::new(
            libc::dlsym(library, c"omp_get_place_num_procs".as_ptr()),
            libc::dlsym(library, c"omp_get_place_proc_ids".as_ptr()),
        );
        let places = runtime.map(|runtime| runtime.places());
        libc::dlclose(library);
        places
    }
}
