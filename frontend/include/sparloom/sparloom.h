// All of Sparloom's C++ interface.
#pragma once

#include "sparloom/array.h"
#include "sparloom/expr.h"
#include "sparloom/io.h"
#include "sparloom/kernel.h"
#include "sparloom/program.h"
#include "sparloom/types.h"
#include "sparloom/views.h"
