// Computes on four goroutines.
package main

func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

func main() {
	results := make(chan int)
	for i := 0; i < 4; i++ {
		go func() { results <- fibonacci(37) }()
	}
	for i := 0; i < 4; i++ {
		<-results
	}
}
