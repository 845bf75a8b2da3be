// Runs the stages of an expansion, after which its plain kernel has all its arguments.
#pragma once

#include "frontend/driver/compile/compiler.h"
#include "frontend/driver/expand/shared_arguments.h"

namespace sparloom::driver {

enum class Lasting : uint8_t { Outputs, All };  // which new matrices outlast the call

// Waits for the stream, if there are any stages. Each new matrix gets room for its values.
void run_stages(Compiler& compiler, const Expanded& expanded, const Binding& binding,
                SharedArguments& arguments, Stream stream, Lasting lasting);

// A new matrix in the format that its parameter declares.
SparseMatrix as_declared(Compiler& compiler, const SparseMatrix& matrix, Format format, Stream stream);

void call_expanded(Compiler& compiler, Arguments arguments, Stream stream);

}  // namespace sparloom::driver
