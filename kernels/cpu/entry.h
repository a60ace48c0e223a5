// What the library exports for each kernel: a function of an array of words, and the kinds of its parameters.
// Both follow from the kernel's own signature. `Native` in eagerflow/_core/launch.py is the caller.
#pragma once

#include "common/scalar.h"

namespace ef {

// An array, or a number in its place.
union Operand {
  void* data;
  double real;
  i64 whole;
};

// A tuple of Python's: of integers, arrays or specs.
template <class T>
struct List {
  i64 size;

  EF_INLINE const T* begin() const { return reinterpret_cast<const T*>(this + 1); }
  EF_INLINE const T* end() const { return begin() + size; }
  EF_INLINE T operator[](i64 index) const { return begin()[index]; }
};

union Word {
  i64 integer;
  double real;
  void* pointer;
  Operand operand;
};

struct Entry {
  i64 (*call)(const Word*);
  const char* kinds;  // the result's, then each parameter's
};

// The source text of a struct's fields or of an enum's names.
struct Declaration {
  const char* text;
  i64 size;
};

namespace {

template <class T>
struct Parameter {
  static constexpr char KIND = 'l';
  static T from(Word word) { return T(word.integer); }
};
template <class T>
struct Parameter<T*> {
  static constexpr char KIND = 'p';
  static T* from(Word word) { return static_cast<T*>(word.pointer); }
};
template <>
struct Parameter<double> {
  static constexpr char KIND = 'd';
  static double from(Word word) { return word.real; }
};
template <>
struct Parameter<float> : Parameter<double> {};
template <>
struct Parameter<Operand> {
  static constexpr char KIND = 'o';
  static Operand from(Word word) { return word.operand; }
};
template <>
struct Parameter<void> {
  static constexpr char KIND = 'v';
};

template <auto kernel>
struct Signature;

template <class Result, class... Parameters, Result (*kernel)(Parameters...)>
struct Signature<kernel> {
  static_assert(sizeof...(Parameters) <= 24, "see MOST_WORDS in eagerflow/_core/machine.py");
  static constexpr char KINDS[sizeof...(Parameters) + 2] = {Parameter<Result>::KIND, Parameter<Parameters>::KIND..., 0};
  static constexpr char RESULT = Parameter<Result>::KIND;
  static_assert(RESULT == 'v' || RESULT == 'l', "a kernel returns nothing or an integer");

  // Takes one more word as an argument, until there are enough.
  template <class... Taken>
  static EF_INLINE i64 take(const Word* words, Taken... taken) {
    if constexpr (sizeof...(Taken) < sizeof...(Parameters))
      return take(words + 1, taken..., *words);
    else if constexpr (RESULT == 'v')
      return kernel(Parameter<Parameters>::from(taken)...), 0;
    else
      return kernel(Parameter<Parameters>::from(taken)...);
  }
  static i64 call(const Word* words) { return take(words); }
};

}  // namespace
}  // namespace ef
