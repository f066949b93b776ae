//! Where V8 keeps things: from the constants that it exports for debuggers, and else by its version.

use std::ops::{Range, RangeInclusive};

use emberprof_symbols::binary::Binary;

/// The major versions that are known: those of Node 18 to 26.
const VERSIONS: RangeInclusive<i32> = 10..=14;

/// What the readers take for granted, by the names under which at least some versions export it.
const ASSUMED: [(&str, i32); 15] = [
    ("SmiTag", 0),
    ("HeapObjectTag", 1),
    ("FirstNonstringType", 128),
    ("OneByteStringTag", 8),
    ("ConsStringTag", 1),
    ("off_fp_context", -8),
    ("off_fp_function", -16),
    ("off_fp_bytecode_array", -32),
    ("off_fp_bytecode_offset", -40),
    ("class_Map__instance_type__uint16_t", 12),
    ("class_FixedArrayBase__length__SMI", 8),
    ("class_FixedArray__data__uintptr_t", 16),
    ("class_String__length__int32_t", 12),
    ("class_Script__source__Object", 8),
    ("class_Script__name__Object", 16),
];

#[derive(Debug, thiserror::Error)]
pub enum Unknown {
    #[error("its V8 is version {0}, and only {first} to {last} are known", first = VERSIONS.start(), last = VERSIONS.end())]
    Version(i32),
    #[error("its V8 is built with compressed pointers")]
    CompressedPointers,
    #[error("it does not export {0}")]
    Missing(String),
    #[error("its {0} is {1}, and not {2} as in the versions that are known")]
    Changed(String, i32, i32),
}

/// The numbers that V8 gives to the types of its objects.
pub struct Types {
    pub function: u16,
    pub shared: u16,
    pub script: u16,
    pub scope: u16,
    pub bytecode: u16,
    pub code: u16,
    /// The object that holds machine instructions. Before V8 11 that is the code object itself.
    pub instructions: u16,
    pub interpreter_data: u16,
}

/// Offsets of fields in a code object.
pub struct CodeFields {
    /// Deoptimization data, or the bytecode that baseline code was made from.
    pub data: u64,
    /// Source positions, or baseline code's table of bytecode offsets.
    pub table: u64,
    pub flags: u64,
    pub size: u64,
}

pub struct Layout {
    pub version: i32,
    pub types: Types,
    pub code: CodeFields,
    /// The size of the header before machine instructions.
    pub instructions: u64,
    /// The kind of code that Sparkplug makes. Maglev's and TurboFan's come after it.
    pub baseline: u32,
    /// The kind of code that built-ins are. That of regular expressions comes after it.
    pub builtin: u32,
    pub function_shared: u64,
    pub shared_name: u64,
    pub shared_script: u64,
    pub scope_variables: u64,
    pub bytecode_start: u64,
    pub bytecode_positions: u64,
    /// The first index in deoptimization data that differs between versions.
    pub literals_index: u64,
    /// What the frames of WebAssembly and of its wrappers have in place of a context.
    pub wasm_markers: Range<u64>,
    /// Each bytecode's size: all of them plain, then after the `Wide` prefix, then after `ExtraWide`.
    pub bytecode_sizes: Vec<u8>,
}

impl Layout {
    pub fn of(binary: &Binary) -> Result<Self, Unknown> {
        let bytes = |name: &str| {
            binary.symbol(name).and_then(|symbol| binary.bytes_at(symbol.address)?.get(..symbol.size as usize))
        };
        // A constant that is zero takes no room in the file.
        let exported = |name: &str| {
            let symbol = binary.exported_symbol(name)?;
            Some(
                binary
                    .bytes_at(symbol.address)
                    .and_then(<[u8]>::first_chunk)
                    .map_or(0, |bytes| i32::from_le_bytes(*bytes)),
            )
        };
        let constant = |name: &str| {
            let name = format!("v8dbg_{name}");
            exported(&name).map(|value| u64::from(value as u16)).ok_or(Unknown::Missing(name))
        };
        let kind = |name: &str| constant(&format!("type_{name}_TYPE")).map(|value| value as u16);
        let marker = |frame: &str| constant(&format!("frametype_{frame}Frame")).ok().map(|kind| kind << 1);
        let major = "_ZN2v88internal7Version6major_E";
        let version = exported(major).or_else(|| bytes(major)?.try_into().ok().map(i32::from_le_bytes));
        let version = version.ok_or(Unknown::Missing("its version".to_owned()))?;
        if !VERSIONS.contains(&version) {
            return Err(Unknown::Version(version));
        }
        if constant("TaggedSize")? != 8 {
            return Err(Unknown::CompressedPointers);
        }
        let code = kind("Code__CODE")?;
        // V8 12 began to keep pointers into its trusted memory first.
        let (data, bytecode_positions) = if version < 12 { (16, 32) } else { (8, 24) };
        let shared_name = if version < 13 { 16 } else { 24 };
        let by_version = [
            ("class_SharedFunctionInfo__name_or_scope_info__Object", shared_name as i32),
            ("class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_", shared_name as i32),
            ("class_SharedFunctionInfo__script__Tagged_HeapObject_", shared_name as i32 + 16),
        ];
        for (name, assumed) in ASSUMED.into_iter().chain(by_version) {
            let name = format!("v8dbg_{name}");
            if let Some(found) = exported(&name).filter(|&found| found != assumed) {
                return Err(Unknown::Changed(name, found, assumed));
            }
        }
        Ok(Self {
            version,
            types: Types {
                function: kind("JSFunction__JS_FUNCTION")?,
                shared: kind("SharedFunctionInfo__SHARED_FUNCTION_INFO")?,
                script: kind("Script__SCRIPT")?,
                scope: kind("ScopeInfo__SCOPE_INFO")?,
                bytecode: kind("BytecodeArray__BYTECODE_ARRAY")?,
                code,
                instructions: kind("InstructionStream__INSTRUCTION_STREAM").unwrap_or(code),
                interpreter_data: kind("InterpreterData__INTERPRETER_DATA")?,
            },
            // V8 11 exports neither.
            code: CodeFields {
                data,
                table: data + 8,
                flags: constant("class_Code__flags__uint32_t").unwrap_or(48),
                size: constant("class_Code__instruction_size__int").unwrap_or(56),
            },
            instructions: constant("class_InstructionStream__instruction_start__uintptr_t")
                .or_else(|_| constant("class_Code__instruction_start__uintptr_t"))?,
            baseline: constant("CodeKindBaseline")? as u32,
            builtin: if version < 14 { 2 } else { 3 },
            function_shared: constant("class_JSFunction__shared__SharedFunctionInfo")?,
            shared_name,
            shared_script: shared_name + 16,
            scope_variables: constant("scopeinfo_idx_first_vars")?,
            bytecode_start: constant("class_BytecodeArray__data__uintptr_t")?,
            bytecode_positions,
            literals_index: constant("DeoptimizationDataLiteralArrayIndex").unwrap_or(2),
            wasm_markers: marker("Wasm").zip(marker("Interpreted")).map_or(0..0, |(first, after)| first..after),
            bytecode_sizes: bytes("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE")
                .unwrap_or_default()
                .to_vec(),
        })
    }
}
