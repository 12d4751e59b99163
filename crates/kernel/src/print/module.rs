//! Wraps the bodies of kernels into LLVM modules: one by itself, or several behind one entry point.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Dialect, NAME, Operand, Printer};
use crate::{Kernel, MemoryId, Scalar, Space};

const POINTER: &str = "ptr addrspace(1)";

/// A kernel's text, in pieces.
#[derive(PartialEq, Eq, Hash)]
struct Pieces {
    shared: String,
    parameters: Vec<String>,
    body: String,
    declarations: BTreeSet<String>,
}

impl Printer<'_> {
    fn into_pieces(self, shared: String, parameters: Vec<String>) -> Pieces {
        Pieces { shared, parameters, body: self.body, declarations: self.declarations }
    }
}

fn pieces(kernel: &Kernel, overlapping: &[MemoryId], dialect: &dyn Dialect, is_part: bool) -> Pieces {
    let mut printer = Printer { overlapping, ..Printer::new(kernel, dialect, is_part) };
    for (var, ty) in &kernel.vars {
        printer.line(format_args!("%{var} = alloca {ty}, addrspace({})", dialect.private_space()));
    }
    printer.block(&kernel.body);
    let mut shared = String::new();
    let mut parameters = Vec::new();
    for (id, memory) in &kernel.memories {
        let alone = if overlapping.contains(&id) { "" } else { " noalias" };
        match memory.space {
            Space::Input => parameters.push(format!("{POINTER}{alone} readonly align 16 %{id}")),
            Space::Output => parameters.push(format!("{POINTER}{alone} align 16 %{id}")),
            Space::Shared => {
                // LLVM may widen a load up to its alignment.
                let bytes = memory.bytes.next_multiple_of(16);
                shared += &format!("@{NAME}_{id} = internal addrspace(3) global [{bytes} x i8] undef, align 16\n");
            }
        }
    }
    printer.into_pieces(shared, parameters)
}

fn module(kernel: &Kernel, pieces: Pieces, dialect: &dyn Dialect) -> String {
    let Pieces { shared, parameters, body, declarations } = pieces;
    let (attributes, trailer) = dialect.attributes(kernel);
    let preamble = dialect.preamble();
    let convention = dialect.calling_convention();
    let parameters = parameters.join(", ");
    let declarations: String = declarations.into_iter().collect();
    format!(
        "{preamble}{shared}define {convention} void @{NAME}({parameters}) {attributes} {{\nentry:\n{body}  ret void\n}}\n\
         {declarations}{trailer}"
    )
}

/// The text of `kernel`. The arguments in `overlapping` may share memory with others; the rest do not.
pub fn llvm(kernel: &Kernel, overlapping: &[MemoryId], dialect: &dyn Dialect) -> String {
    module(kernel, pieces(kernel, overlapping, dialect, false), dialect)
}

/// The same for a kernel whose one argument is a table of the pointers that `kernel` takes.
pub fn llvm_indirect(kernel: &Kernel, overlapping: &[MemoryId], dialect: &dyn Dialect) -> String {
    let part = pieces(kernel, overlapping, dialect, true);
    let name = format!("{NAME}_part");
    let whole = Kernel { threads: kernel.threads, ..Kernel::default() };
    let mut out = Printer::new(&whole, dialect, false);
    let workgroup = dialect.workgroup(&mut out);
    let mut pointers = Vec::new();
    for number in 0..part.parameters.len() {
        let entry = table_entry(&mut out, number);
        pointers.push(out.untyped(format_args!("load {POINTER}, {POINTER} {entry}, align 8, !invariant.load !{{}}")));
    }
    call(&mut out, &name, &part, &workgroup, &pointers);
    let parameters = vec![format!("{POINTER} noalias readonly align 16 %table")];
    module(&whole, out.into_pieces(function(&name, &part), parameters), dialect)
}

/// A kernel of one thread that takes a table and `count` pointers, and writes them into it.
pub fn llvm_table_writer(count: usize, dialect: &dyn Dialect) -> String {
    let whole = Kernel { threads: 1, ..Kernel::default() };
    let mut out = Printer::new(&whole, dialect, false);
    let mut parameters = vec![format!("{POINTER} noalias align 16 %table")];
    for number in 0..count {
        let entry = table_entry(&mut out, number);
        out.line(format_args!("store {POINTER} %argument{number}, {POINTER} {entry}, align 8"));
        parameters.push(format!("{POINTER} %argument{number}"));
    }
    module(&whole, out.into_pieces(String::new(), parameters), dialect)
}

fn table_entry(out: &mut Printer, number: usize) -> String {
    out.untyped(format_args!("getelementptr inbounds i64, {POINTER} %table, i32 {number}"))
}

/// A part as a function of its workgroup's number and its arguments, with its LDS.
fn function(name: &str, part: &Pieces) -> String {
    let parameters: String = part.parameters.iter().map(|parameter| format!(", {parameter}")).collect();
    let [shared, body] = [&part.shared, &part.body].map(|text| text.replace(NAME, name));
    format!(
        "{shared}define internal void @{name}(i32 %workgroup{parameters}) alwaysinline convergent nounwind {{\n\
         entry:\n{body}  ret void\n}}\n"
    )
}

fn call(out: &mut Printer, name: &str, part: &Pieces, workgroup: &Operand, pointers: &[String]) {
    out.declarations.extend(part.declarations.iter().cloned());
    let pointers: String = pointers.iter().map(|pointer| format!(", {POINTER} {pointer}")).collect();
    out.line(format_args!("call void @{name}({workgroup}{pointers})"));
}

/// The text of one kernel whose workgroups are those of all the `parts`, which have equally many threads. Parts that
/// are alike share their code. Also gives the order in which it takes the parts' arguments.
pub fn llvm_horizontal(parts: &[(&Kernel, Vec<MemoryId>)], dialect: &dyn Dialect) -> (String, Vec<usize>) {
    let mut classes: FxHashMap<(Pieces, u32), Vec<usize>> = FxHashMap::default();
    for (number, (kernel, overlapping)) in parts.iter().enumerate() {
        classes.entry((pieces(kernel, overlapping, dialect, true), kernel.workgroups)).or_default().push(number);
    }
    let mut classes: Vec<_> = classes.into_iter().collect();
    classes.sort_unstable_by_key(|(_, members)| members[0]);

    let whole = Kernel { threads: parts[0].0.threads, ..Kernel::default() };
    let mut out = Printer::new(&whole, dialect, false);
    let workgroup = dialect.workgroup(&mut out);
    let mut functions = String::new();
    let mut first_workgroup = 0;
    let mut first_argument = 0;
    for (class, ((part, workgroups), members)) in classes.iter().enumerate() {
        let name = format!("{NAME}_part{class}");
        let count = part.parameters.len();
        functions += &function(&name, part);

        let span = workgroups * members.len() as u32;
        let offset = out.define(Scalar::I32, format_args!("sub {workgroup}, {first_workgroup}"));
        let is_chosen = out.define(Scalar::Bool, format_args!("icmp ult {offset}, {span}"));
        out.guarded(&is_chosen, |out| {
            let member = out.define(Scalar::I32, format_args!("udiv {offset}, {workgroups}"));
            let own = out.define(Scalar::I32, format_args!("urem {offset}, {workgroups}"));
            let pointers = arguments(out, &member, members.len(), first_argument, count);
            call(out, &name, part, &own, &pointers);
        });
        first_workgroup += span;
        first_argument += count * members.len();
    }
    let parameters = (0..first_argument).map(|number| format!("{POINTER} %argument{number}")).collect();
    let entry = out.into_pieces(functions, parameters);
    (module(&whole, entry, dialect), classes.into_iter().flat_map(|(_, members)| members).collect())
}

/// The `count` arguments of one of the `members` whose arguments follow each other from `first` on.
fn arguments(out: &mut Printer, member: &Operand, members: usize, first: usize, count: usize) -> Vec<String> {
    if let Some((ty, segment)) = out.dialect.argument_segment(out) {
        let row = out.untyped(format_args!("getelementptr inbounds [{count} x i64], {ty} {segment}, {member}"));
        let load = |number| {
            let place = out.untyped(format_args!("getelementptr inbounds i64, {ty} {row}, i32 {number}"));
            out.untyped(format_args!("load {POINTER}, {ty} {place}, align 8, !invariant.load !{{}}"))
        };
        return (first..first + count).map(load).collect();
    }
    let labels: Vec<String> = (0..members).map(|_| out.fresh("member")).collect();
    let done = out.fresh("done");
    let cases: String = (1..members).map(|number| format!(" i32 {number}, label %{}", labels[number])).collect();
    out.line(format_args!("switch {member}, label %{} [{cases} ]", labels[0]));
    for label in &labels {
        out.begin(label);
        out.line(format_args!("br label %{done}"));
    }
    out.begin(&done);
    let choose = |number: usize| {
        let choice = |(member, label)| format!("[%argument{}, %{label}]", first + member * count + number);
        let choices: Vec<String> = labels.iter().enumerate().map(choice).collect();
        out.untyped(format_args!("phi {POINTER} {}", choices.join(", ")))
    };
    (0..count).map(choose).collect()
}
