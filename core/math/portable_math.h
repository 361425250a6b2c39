// Elementary functions that give the same bits on every machine.
//
// The C library's differ in their last digit between versions, and even between CPUs. These use
// only operations that IEEE 754 fixes. All that leads to a weight must use them.
#pragma once

namespace lockstep::portable {

// Within 2 units in the last place.
double Exp(double x);
double Log(double x);

// Within 1e-13 of the result's size, for results in f32's range. Special cases are C's.
double Pow(double base, double exponent);

// Within 4 units in the last place, for any f32.
double Sin(float x);
double Cos(float x);

}  // namespace lockstep::portable
