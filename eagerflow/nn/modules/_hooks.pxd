# Nothing here has a C type: compiling it saves a call of a module its Python frame.
