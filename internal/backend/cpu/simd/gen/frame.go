package main

import (
	"go/ast"
	"go/parser"
	"go/types"
	"strings"
)

// A frame is where a function's arguments and its result, "ret", lie on the stack.
type frame struct {
	signature string
	offsets   map[string]int // a slice x has x_base and x_len
	size      int
}

func parseFrame(signature string) frame {
	expr, err := parser.ParseExpr("func" + signature)
	if err != nil {
		panic(err)
	}
	f := frame{signature: signature, offsets: make(map[string]int)}
	place := func(name string, size, align int) {
		f.size = (f.size + align - 1) &^ (align - 1)
		f.offsets[name] = f.size
		f.size += size
	}
	sizeOf := func(kind ast.Expr) int {
		if strings.HasSuffix(types.ExprString(kind), "32") {
			return 4
		}
		return 8
	}
	function := expr.(*ast.FuncType)
	for _, field := range function.Params.List {
		for _, name := range field.Names {
			if _, isSlice := field.Type.(*ast.ArrayType); isSlice {
				place(name.Name+"_base", 8, 8)
				place(name.Name+"_len", 16, 8) // and its capacity
			} else {
				place(name.Name, sizeOf(field.Type), sizeOf(field.Type))
			}
		}
	}
	if function.Results != nil {
		place("ret", sizeOf(function.Results.List[0].Type), 8)
	}
	return f
}
