//! The steps before and after the relocatable link that makes one object file of the C API.
//!
//! nm and objcopy could do both, but a toolchain need not have them, and zig's does not.

use std::error::Error;
use std::{env, fs};

use object::build::elf::Builder;
use object::elf::{self, FileHeader64};
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, pod};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: prelink roots|hide|hide-and-strip INPUT OUTPUT";

/// Of every function of the C API.
const PREFIX: &[u8] = b"zendnnl_";

/// It writes out the counters of a coverage build, and nothing refers to it.
const PROFILE_RUNTIME: &[u8] = b"__llvm_profile_runtime";

const SHT_LLVM_ADDRSIG: elf::SectionType = elf::SectionType(0x6fff_4c03);
const SHT_LLVM_CALL_GRAPH_PROFILE: elf::SectionType = elf::SectionType(0x6fff_4c09);

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [step, input, output] = arguments.as_slice() else { return Err(USAGE.into()) };
    let input = fs::read(input)?;
    let result = match step.to_str() {
        Some("roots") => roots(&input)?,
        Some("hide") => hide(input, false)?,
        Some("hide-and-strip") => hide(input, true)?,
        _ => return Err(USAGE.into()),
    };
    Ok(fs::write(output, result)?)
}

/// A response file whose flags make the linker take the C API out of `archive`.
fn roots(archive: &[u8]) -> Result<Vec<u8>> {
    let mut flags = Vec::new();
    for symbol in ArchiveFile::parse(archive)?.symbols()?.ok_or("the archive has no index")? {
        let name = symbol?.name();
        if name.starts_with(PREFIX) || name == PROFILE_RUNTIME {
            flags.extend([b"-Wl,-u,", name, b"\n"].concat());
        }
    }
    Ok(flags)
}

/// Makes all that `object` defines local, except for the C API.
fn hide(mut object: Vec<u8>, strips_debug_info: bool) -> Result<Vec<u8>> {
    mark_tables_for_removal(&mut object)?;
    let mut file = Builder::read64(object.as_slice())?;

    for section in &mut file.sections {
        let name = section.name.strip_prefix(b".rela").unwrap_or(&section.name);
        // Rust's standard library comes with bitcode, which a host's link-time optimiser would try to read.
        let is_bitcode = name == b".llvmbc" || name == b".llvmcmd";
        section.delete = name.is_empty() || is_bitcode || (strips_debug_info && name.starts_with(b".debug_"));
        section.sh_flags.0 &= !elf::SHF_GROUP.0;
        // ELF lets 0 stand for 1, and gold writes that, but the builder would misplace what follows.
        section.sh_addralign = section.sh_addralign.max(1);
    }
    for symbol in &mut file.symbols {
        if symbol.section.is_some() && !symbol.name.starts_with(PREFIX) {
            symbol.set_st_info(elf::STB_LOCAL, symbol.st_type());
        }
    }
    file.delete_orphans();

    let mut output = Vec::new();
    file.write(&mut output)?;
    Ok(output)
}

/// Turns the tables that count symbols by their old places into nameless data, as the builder refuses them.
///
/// Section groups must go in any case. A host's link keeps one group of each name, and if that were another
/// library's, our local symbols would point into nothing.
fn mark_tables_for_removal(object: &mut [u8]) -> Result<()> {
    let header = FileHeader64::<Endianness>::parse(&*object)?;
    let endian = header.endian()?;
    let (start, count) = (usize::try_from(header.e_shoff(endian))?, header.shnum(endian, &*object)?);
    let (sections, _) =
        pod::slice_from_bytes_mut::<elf::SectionHeader64<_>>(&mut object[start..], count as usize)
            .map_err(|()| "the section table is cut short")?;
    for section in sections {
        if let elf::SHT_GROUP | SHT_LLVM_ADDRSIG | SHT_LLVM_CALL_GRAPH_PROFILE = section.sh_type(endian) {
            section.sh_type.set(endian, elf::SHT_PROGBITS);
            section.sh_name.set(endian, 0);
        }
    }
    Ok(())
}
